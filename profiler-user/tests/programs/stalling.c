/* A FUSE file system that serves one file under any name: `stalling FILE FOLDER`. After SIGUSR1 it still takes
 * requests and answers none, and no signal ends the wait of whoever asked. */
#include "known.h"
#include <linux/fuse.h>
#include <sys/mount.h>
#include <sys/stat.h>

static volatile sig_atomic_t is_silent;
static void fall_silent(int signal) { is_silent = signal; }

static struct {
    struct fuse_in_header header;
    union { struct fuse_read_in read; char room[1 << 16]; };
} request;
static struct {
    struct fuse_out_header header;
    union {
        struct fuse_init_out init;
        struct fuse_entry_out entry;
        struct fuse_attr_out attributes;
        struct fuse_open_out open;
        char bytes[1 << 20];
    };
} reply;

static struct fuse_attr describe(int file, uint64_t node) {
    uint32_t type = node == FUSE_ROOT_ID ? S_IFDIR : S_IFREG;
    return (struct fuse_attr){.ino = node, .mode = type | 0755, .nlink = 1, .size = lseek(file, 0, SEEK_END)};
}

/* Fills in the reply, and gives its size or an error. Nothing is cached but the file's pages. */
static long answer(int file) {
    uint32_t opcode = request.header.opcode;
    if (opcode == FUSE_READ) return pread(file, reply.bytes, request.read.size, request.read.offset);
    if (opcode == FUSE_FLUSH || opcode == FUSE_RELEASE) return 0;
    if (opcode == FUSE_INIT) {
        reply.init = (struct fuse_init_out){FUSE_KERNEL_VERSION, 28, .max_readahead = 1 << 17, .flags = FUSE_ASYNC_READ};
        return sizeof reply.init;
    }
    if (opcode == FUSE_LOOKUP) {
        reply.entry = (struct fuse_entry_out){.nodeid = FUSE_ROOT_ID + 1, .attr = describe(file, FUSE_ROOT_ID + 1)};
        return sizeof reply.entry;
    }
    if (opcode == FUSE_GETATTR) {
        reply.attributes = (struct fuse_attr_out){.attr = describe(file, request.header.nodeid)};
        return sizeof reply.attributes;
    }
    reply.open = (struct fuse_open_out){.open_flags = FOPEN_KEEP_CACHE};
    return opcode == FUSE_OPEN ? (long)sizeof reply.open : -ENOSYS;
}

int main(int argc, char **argv) {
    if (argc != 3) return 64;
    char options[80];
    int file = open(argv[1], O_RDONLY), channel = open("/dev/fuse", O_RDWR);
    sprintf(options, "fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other", channel, S_IFDIR);
    if (file < 0 || mount("stalling", argv[2], "fuse", 0, options)) abort();
    signal(SIGUSR1, fall_silent);
    ready();
    while (read(channel, &request, sizeof request) > 0) {
        if (is_silent) continue;
        long outcome = answer(file);
        reply.header = (struct fuse_out_header){.unique = request.header.unique, .error = outcome < 0 ? outcome : 0};
        reply.header.len = sizeof reply.header + (outcome < 0 ? 0 : outcome);
        /* Some requests take no reply, and the kernel refuses one. */
        if (write(channel, &reply, reply.header.len) < 0 && errno != ENOENT && errno != EINVAL) abort();
    }
    return 0;
}
