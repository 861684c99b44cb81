/* fs/loan.h: reading without a copy, for a caller who only passes the bytes on. */
#ifndef BALEFS_FS_LOAN_H
#define BALEFS_FS_LOAN_H

#include "fs/volume.h"
#include "store/cache.h"

struct loan {
    const void *bytes;
    struct cached *block; /* that holds them, or NULL */
};

/* Like volume_read(), but bytes that lie in one block stay there, and the room is not used.
 * Whatever the result, the caller then calls cached_release() on the block. */
ssize_t volume_borrow(struct volume *volume, uint64_t inode, void *room, size_t size,
                      uint64_t offset, struct loan *loan);

#endif
