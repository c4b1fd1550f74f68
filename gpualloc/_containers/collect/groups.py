"""The kernel that runs the rows: each warp takes a group at a time, and leaves a *record* of it.

    record   | each row's count (a byte) | each row's tag | the newest segment's descriptor |
             | the number after the group's last chunk | its chunks | the rows' tails ... |

A row's *tail* is what its stage holds at the end, and its *count* is the number of items in that.
A group that has not spilled has only the counts and the tails, and for `flat` only the tails.
"""

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device, pinned
from ..._compiler.link.tasks import room_of
from ..._core import report
from ..._core.handle import Handle
from ..._core.together import from_lane, running_sum32
from ..._primitives.atomics import add_relaxed, fetch_add_relaxed
from ..._primitives.instruction import I32
from ..._primitives.integers import divide, highest_bit, narrow, shift_left, shift_right, smaller
from ..._primitives.lanes import WHOLE_WARP, lane_number, sync_lanes, thread_number, warp_size
from ..._primitives.staging import move_out, read, read32, read_pair, write, write32, write_pair
from ..._primitives.words import store_bytes, store_pair
from . import books, stage, supply
from .books import GROUP_ROWS, HAS_COUNTS, HAS_SPILLED, Job
from .stage import CHUNKS, COUNT, FIRST, HAS_FAILED, TAG, State, lane_address

THREADS_PER_BLOCK = 128
IDLE, ENDED = -1, -2
"""In place of a row: the lane has none in this group, or its warp has no more groups."""
TAGS, NEWEST, CHUNK_RANGE, _FULL_HEAD = 32, 160, 176, 192
MOST_CHUNKS = (1 << 27) - 1
"""In a row."""

new_room = room_of(stage.ROOM_BYTES, THREADS_PER_BLOCK)


@device
def head_bytes(flags: I32) -> I32:
    """What a record has before its tails."""
    return _FULL_HEAD if flags & HAS_SPILLED else TAGS if flags & HAS_COUNTS else 0


@device
def next_own(r: I32, rows: I32) -> I32:
    """The caller's next row in a group, or -1. A GPU's lane has only the row of its number."""
    return narrow(r + 1) if (warp_size() == 1) & (r + 1 < rows) else narrow(-1)


@generic
def begin(h: Handle, job: Job, itemsize: int, room: int) -> State:
    """The warp's first row. The warp that takes its shard's first ticket is the supplier.

    So the supplier is running before any warp can wait for it, and its own block has workers.
    """
    shape, lane = books.shape_of(job, books.rows_asked(job)), lane_number()
    number, is_needed = narrow(job.shard), job.shard >> shape.shards_shift == 0
    if warp_size() > 1:
        block, warps = thread_number() // THREADS_PER_BLOCK, THREADS_PER_BLOCK // warp_size()
        number = narrow(block & shift_left(1, shape.shards_shift) - 1)
        is_needed = (block - shift_left(1, shape.shards_shift)) * warps < shape.groups
    shard, ticket = books.shard_address(job.books, number), 0
    if is_needed & (lane == 0):
        ticket = fetch_add_relaxed(shard + books.TICKETS, 1)
        if ticket == 0:
            supply.open_shard(job, number, books.groups_in(shape, number))
            supply.serve(h, shard)
            ticket = fetch_add_relaxed(shard + books.TICKETS, 1) if warp_size() == 1 else 0
        write_pair(room + stage.SEGMENT, 0, 0)
        write_pair(room + CHUNKS, 0, shard)
        write_pair(room + stage.BOOKS, job.books, 0)
        write_pair(room + stage.ROWS, shape.rows, 0)
        write_pair(room + stage.GROUP_SHIFT, shape.shards_shift << 32 | shape.group_shift, number)
    sync_lanes(WHOLE_WARP)
    ticket = from_lane(WHOLE_WARP, ticket, 0)
    return _open_group(room, lane, ticket - 1, itemsize) if ticket != 0 else State(ENDED, 0, 0, 0)


@device
def _first_row(room: int, index: int) -> int:
    group = books.group_of(
        read32(room + stage.SHARDS_SHIFT), read32(room + stage.SHARD_NUMBER), index
    )
    return group << read32(room + stage.GROUP_SHIFT)


@device
def _open_row(room: int, row: int, lane: I32, itemsize: int) -> State:
    start = lane_address(room, lane)
    return State(row, start, start + stage.staged_bytes(itemsize), 0)


@device
def _open_group(room: int, lane: I32, index: int, itemsize: int) -> State:
    first, shift = _first_row(room, index), read32(room + stage.GROUP_SHIFT)
    left = read(room + stage.ROWS) - first
    if left <= 0:
        if lane == 0:
            add_relaxed(read(room + stage.SHARD) + books.UNFINISHED, -read(room + stage.DONE))
        return State(ENDED, 0, 0, 0)
    r = lane
    while r >= 0:
        write_pair(lane_address(room, r) + TAG, lane_address(0, r) << 32 | r, 0)
        r = next_own(r, shift_left(1, shift))
    if lane == 0:
        write(room + stage.INDEX, index)
    sync_lanes(WHOLE_WARP)
    has_row = (lane < left) & (shift_right(lane, shift) == 0)
    return _open_row(room, first + lane if has_row else IDLE, lane, itemsize)


@generic
def advance(h: Handle, job: Job, itemsize: int, out: State, has_raised: bool) -> State:
    """End the lane's row, and give it the next. A CPU's thread takes a group's rows in turn.

    It finds all that it needs in the room, so that the user's loop has the registers.
    """
    sync_lanes(WHOLE_WARP)  # every row has ended, and its chunks are counted
    start = pinned(out.end) - stage.staged_bytes(itemsize)
    write32(start + COUNT, divide(narrow(out.cursor - start), itemsize))
    room = start - read32(start + stage.DISTANCE)
    shift, r = read32(room + stage.GROUP_SHIFT), narrow(read32(start + TAG) & GROUP_ROWS - 1)
    if has_raised:
        books.spoil(job.books, report.RAISED, _first_row(room, read(room + stage.INDEX)) + r)
    if next_own(r, shift_left(1, shift)) >= 0 and out.row + 1 < read(room + stage.ROWS):
        return _open_row(room, out.row + 1, r + 1, itemsize)
    lane = r if warp_size() > 1 else narrow(0)
    return _open_group(room, lane, _end_group(h, job, room, lane, itemsize, shift), itemsize)


@generic
def _end_group(h: Handle, job: Job, room: int, lane: I32, itemsize: int, shift: I32) -> int:
    """Leave the group's record, and return the index of the warp's next group."""
    r, tails = lane, narrow(0)
    while r >= 0:
        count = read32(lane_address(room, r) + COUNT)
        upto, total = running_sum32(count)
        write32(lane_address(room, r) + FIRST, tails + upto - count)
        tails, r = narrow(tails + total), next_own(r, shift_left(1, shift))
    flags = narrow(tails | HAS_COUNTS) if (job.keeps_rows != 0) & (tails != 0) else tails
    if read32(room + CHUNKS) != read32(room + stage.FIRST_CHUNK):
        flags = narrow(flags | HAS_COUNTS | HAS_SPILLED)
    sync_lanes(WHOLE_WARP)  # the first lane may now change the warp's words
    record = ticket = 0
    if lane == 0:
        ticket = fetch_add_relaxed(read(room + stage.SHARD) + books.TICKETS, 1)
        record = _file_group(h, job, room, itemsize, flags)
    record = from_lane(WHOLE_WARP, record, 0)
    if record != 0:
        r = lane
        while r >= 0:
            if flags & HAS_COUNTS:
                store_bytes(record + r, 1, read32(lane_address(room, r) + COUNT))
            if flags & HAS_SPILLED:
                tag = read32(lane_address(room, r) + TAG)
                store_bytes(record + TAGS + 4 * r, 4, tag & 0xFFFF_FFFF)
            r = next_own(r, shift_left(1, shift))
        _copy_tails(record + head_bytes(flags), room, lane, itemsize, tails, shift)
    sync_lanes(WHOLE_WARP)  # the stages may now be used again
    return from_lane(WHOLE_WARP, ticket, 0) - 1


@generic
def _file_group(h: Handle, job: Job, room: int, itemsize: int, flags: I32) -> int:
    """Enter the group in the directory. Returns its record's address, or 0 if it needs none."""
    shard, tails, record = read(room + stage.SHARD), narrow(flags & books.TAILS_MASK), 0
    end = read32(room + CHUNKS)
    chunks = end - read32(room + stage.FIRST_CHUNK) & 0xFFFF_FFFF
    if chunks > MOST_CHUNKS:
        _check_rows(job, room, chunks)
    if (flags != 0) & (read32(room + HAS_FAILED) == 0):
        supply.prepare(h, shard, head_bytes(flags) + tails * itemsize)
        record = supply.cut(h.origin, shard, head_bytes(flags) + tails * itemsize)
    directory, items = supply.directory_of(shard), chunks * stage.chunk_items(itemsize) + tails
    if (directory == 0) | (flags != 0) & (record == 0):
        write32(room + HAS_FAILED, 1)
        books.spoil(job.books, report.LOST_ITEMS, 0)
        add_relaxed(job.books + books.LOST, items)
        record = items = 0
    if directory != 0:
        entry = directory + books.ENTRY_BYTES * read(room + stage.INDEX)
        store_pair(
            entry, books.as_offset(h.origin, record) | books.window_bits(chunks) | flags, items
        )
    if (record != 0) & (chunks != 0):
        base, word = read_pair(room + stage.SEGMENT)
        store_pair(record + NEWEST, base, word)
        store_pair(record + CHUNK_RANGE, end, chunks)
    write32(room + stage.FIRST_CHUNK, end)
    write(room + stage.DONE, read(room + stage.DONE) + 1)
    return record


@device
def _check_rows(job: Job, room: int, chunks: int) -> None:
    """The tags add up to less if a row has so many chunks that its own has wrapped round."""
    r = narrow(0)
    while shift_right(r, read32(room + stage.GROUP_SHIFT)) == 0:
        chunks -= divide(read32(lane_address(room, r) + TAG), GROUP_ROWS)
        r = narrow(r + 1)
    if chunks != 0:
        books.spoil(job.books, report.LONG_ROW, _first_row(room, read(room + stage.INDEX)))


@device
def _copy_tails(target: int, room: int, lane: I32, itemsize: I32, tails: I32, shift: I32) -> None:
    """The longer the tails are, the more lanes share each, so that stores stay close together."""
    unit = stage.widest_unit(itemsize)
    mean = shift_right(tails * divide(itemsize, unit), shift)
    crew = smaller(highest_bit(mean | 1), highest_bit(warp_size()))
    r = shift_right(lane, crew)
    while shift_right(r, shift) == 0:
        source = lane_address(room, r)
        words = read(source + COUNT)
        at = narrow((lane & shift_left(1, crew) - 1) * unit)
        to = target + narrow((words >> 32) * itemsize)
        while at < narrow((words & 0xFFFF_FFFF) * itemsize):
            move_out(to + at, source + at, unit)
            at = narrow(at + shift_left(unit, crew))
        r = narrow(r + shift_right(warp_size(), crew))
