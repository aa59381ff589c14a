/* What the process holds, for tests that look for leaks. */
#pragma once
#include <dirent.h>
#include <malloc.h>
#include <stdio.h>

typedef struct {
    long heap, private_kib, mappings, descriptors, threads;
} Holdings;

static int entries(const char *path) {
    DIR *directory = opendir(path);
    int count = 0;
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

static Holdings holdings(void) {
    struct mallinfo2 heap = mallinfo2();
    Holdings now = {.heap = heap.uordblks + heap.hblkhd, .descriptors = entries("/proc/self/fd"), .threads = entries("/proc/self/task")};
    char line[4096];
    FILE *status = fopen("/proc/self/status", "r"), *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "RssAnon: %ld", &now.private_kib);
    while (fgets(line, sizeof line, maps)) now.mappings++;
    fclose(status), fclose(maps);
    return now;
}
