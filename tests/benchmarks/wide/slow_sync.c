/* Preloaded, this adds 5 ms to every sync of the process, SQLite's own too. Syncs of several threads overlap. */
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int descriptor) {
    usleep(5000);
    return syscall(SYS_fsync, descriptor);
}

int fdatasync(int descriptor) {
    usleep(5000);
    return syscall(SYS_fdatasync, descriptor);
}
