/* fs/expire.h: removing a name by policy. */
#ifndef BALEFS_FS_EXPIRE_H
#define BALEFS_FS_EXPIRE_H

#include "fs/core.h"

/* When a file's age counts from, in nanoseconds since 1970: the later of its mtime and arrival. */
uint64_t inode_age_start(const struct inode *inode);

/* What the removal was planned on, and must still be true in the moment that it happens. */
struct expiry {
    uint64_t parent;
    const char *name;
    uint64_t inode;
    uint64_t within;        /* the directory with the policy */
    uint64_t rules_version; /* meta->rule_changes */
    /* The age of a file, and of each directory between it and the policy, counts from no later
     * than this. A directory that is to go has been emptied instead. */
    uint64_t cutoff;
};

/* Returns 1 if it removed the name, 0 if something has changed, or -EAGAIN if the policies have. A
 * later change through a descriptor of what was removed gives -ESTALE. */
int volume_expire(struct volume *volume, const struct expiry *expiry);

#endif
