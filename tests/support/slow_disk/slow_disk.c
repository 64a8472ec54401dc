/* A FUSE file system over a folder, at the speed that a file says: slow_disk FOLDER FILE MOUNT
 *
 * The file holds the bytes a second that all its users share. At 0 it hangs, and below 0 every
 * read and write gives EIO. While FOLDER holds a file named `flips`, a bit of every read is wrong.
 * Like NFS, it has no O_TMPFILE, and hides an open file that is removed.
 */
#define FUSE_USE_VERSION 31
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#define RESULT(call) ({ long result = (call); result < 0 ? -errno : result; })

static int folder;
static const char *speed_file;

static double speed(void) {
    for (;; usleep(20000)) {
        double bytes = 0;
        FILE *file = fopen(speed_file, "r");
        if (!file) continue;
        int found = fscanf(file, "%lf", &bytes);
        fclose(file);
        if (found == 1 && bytes) return bytes;
    }
}

/* By a timetable, so that a late wake-up on a busy machine is made up for. */
static int take_turn(size_t size) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static double free_at;
    double bytes = speed();
    if (bytes < 0) return -EIO;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double now = time.tv_sec + time.tv_nsec / 1e9;
    pthread_mutex_lock(&lock);
    double due = free_at = (free_at < now - 0.05 ? now : free_at) + size / bytes;
    pthread_mutex_unlock(&lock);
    if (due > now) usleep((due - now) * 1e6);
    return 0;
}

static int get_attributes(const char *path, struct stat *out, struct fuse_file_info *file) {
    speed();
    return RESULT(fstatat(folder, path[1] ? path + 1 : ".", out, 0));
}

static int create_file(const char *path, mode_t mode, struct fuse_file_info *file) {
    int descriptor = openat(folder, path + 1, O_RDWR | (file->flags & (O_CREAT | O_EXCL)), mode);
    file->fh = descriptor;
    return descriptor < 0 ? -errno : 0;
}

static int open_file(const char *path, struct fuse_file_info *file) {
    return create_file(path, 0, file);
}

static int read_file(const char *path, char *to, size_t size, off_t at, struct fuse_file_info *file) {
    int got = take_turn(size) ?: RESULT(pread(file->fh, to, size, at));
    if (got > 0 && !faccessat(folder, "flips", F_OK, 0)) to[got / 2] ^= 1;
    return got;
}

static int write_file(const char *path, const char *from, size_t size, off_t at,
                      struct fuse_file_info *file) {
    return take_turn(size) ?: RESULT(pwrite(file->fh, from, size, at));
}

static int close_file(const char *path, struct fuse_file_info *file) { return close(file->fh); }
static int remove_file(const char *path) { return RESULT(unlinkat(folder, path + 1, 0)); }
static int get_space(const char *path, struct statvfs *out) { return RESULT(fstatvfs(folder, out)); }

static int move_file(const char *from, const char *to, unsigned flags) {
    return RESULT(renameat(folder, from + 1, folder, to + 1));
}

int main(int count, char **words) {
    struct fuse_operations operations = {
        .getattr = get_attributes, .create = create_file, .open = open_file, .read = read_file,
        .write = write_file, .release = close_file, .unlink = remove_file, .rename = move_file,
        .statfs = get_space,
    };
    folder = open(words[1], O_DIRECTORY);
    speed_file = words[2];
    char *options[] = {words[0], "-f", words[3]};
    return fuse_main(3, options, &operations, NULL);
}
