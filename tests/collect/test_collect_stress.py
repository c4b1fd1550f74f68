"""A short run of the stress on `collect`."""

import collections

import collect_stress


def test_stamped_items_reach_their_places_or_the_call_is_refused(backend):
    counted, items = collections.Counter(), 600 if backend == "simulator" else 1 << 20
    for seed, options in enumerate([{}, {}, {"size": "2MiB"}, {"size": "2MiB"}]):
        counted.update(collect_stress.run_phase(options, backend, seed, items))
    assert counted["items"] > items and (counted["refused"] > 0 or backend == "simulator")
