/* Preloaded into a program on glibc, this writes its malloc calls to $MALLOC_RECORD.
 * A record is four int64: the address freed, the address returned, the size, the alignment. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

extern void *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
extern void *__libc_malloc(size_t), *__libc_memalign(size_t, size_t);
extern void __libc_free(void *);

enum { CAPACITY = 1 << 15 };
static int64_t records[CAPACITY][4];
static int count, file = -1;
static pid_t owner;
/* Held across each call, so that the record has an address's free before its reuse. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void flush(void) {
    ssize_t nbytes = count * sizeof *records;
    if (getpid() == owner && write(file, records, nbytes) != nbytes) abort();
    count = 0;
}

static void *note(void *old, void *new, size_t size, size_t alignment) {
    int64_t *record = records[count++];
    record[0] = (int64_t)old, record[1] = (int64_t)new, record[2] = size, record[3] = alignment;
    if (count == CAPACITY) flush();
    pthread_mutex_unlock(&lock);
    return new;
}

#define NOTED(old, call, size, alignment) \
    (pthread_mutex_lock(&lock), note(old, call, size, alignment))

void *malloc(size_t size) { return NOTED(0, __libc_malloc(size), size, 16); }
void *calloc(size_t n, size_t size) { return NOTED(0, __libc_calloc(n, size), n * size, 16); }
void *realloc(void *p, size_t size) { return NOTED(p, __libc_realloc(p, size), size, 16); }
void *memalign(size_t to, size_t size) { return NOTED(0, __libc_memalign(to, size), size, to); }
void *aligned_alloc(size_t to, size_t size) { return memalign(to, size); }
int posix_memalign(void **p, size_t to, size_t size) { return (*p = memalign(to, size)) ? 0 : ENOMEM; }
void free(void *p) { if (p) NOTED(p, (__libc_free(p), (void *)0), 0, 0); }

__attribute__((constructor)) static void start(void) {
    /* Child processes find the file there already, and record nothing. */
    file = open(getenv("MALLOC_RECORD"), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    owner = file < 0 ? 0 : getpid();
}

__attribute__((destructor)) static void finish(void) {
    pthread_mutex_lock(&lock);
    flush();
    pthread_mutex_unlock(&lock);
}
