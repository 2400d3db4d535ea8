// heap-compare FOLDER FOLDER: succeeds if they have the same files, byte for byte. BusyBox's diff
// takes the lab ten times as long.
#include "check.h"

#include <dirent.h>
#include <fcntl.h>

static size_t compare(DIR* first, DIR* second) {
    static char ours[1 << 16], theirs[sizeof ours];
    size_t files = 0;
    for (const struct dirent* entry; (entry = readdir(first));) {
        if (entry->d_name[0] == '.')
            continue;
        int one = openat(dirfd(first), entry->d_name, O_RDONLY);
        int other = openat(dirfd(second), entry->d_name, O_RDONLY);
        for (ssize_t length = 1; length;) {
            length = read(one, ours, sizeof ours);
            CHECK(length >= 0 && read(other, theirs, sizeof theirs) == length);
            CHECK(memcmp(ours, theirs, (size_t)length) == 0);
        }
        close(one);
        close(other);
        files++;
    }
    return files;
}

int main(int count, char** words) {
    CHECK(count == 3);
    DIR *first = opendir(words[1]), *second = opendir(words[2]);
    CHECK(first && second);
    size_t files = compare(first, second), others = 0;
    for (const struct dirent* entry; (entry = readdir(second));)
        others += entry->d_name[0] != '.';
    CHECK(files && files == others);
    return 0;
}
