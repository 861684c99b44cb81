#include "store/owner.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

int store_find_owner(const struct store *store, struct store_owner *out)
{
    struct stat st;

    *out = (struct store_owner){.directory = store->lock_file, .uid = geteuid()};
    if (fstat(out->directory, &st))
        return -errno;
    out->is_other = out->uid == 0 && st.st_uid != 0;
    if (out->is_other)
        out->uid = st.st_uid;
    return 0;
}
