#include "base/descriptor.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

int descriptor_write(int descriptor, struct slice bytes)
{
    struct pollfd wanted = {.fd = descriptor, .events = POLLOUT};

    for (size_t done = 0; done < bytes.size;) {
        ssize_t written = write(descriptor, bytes.data + done, bytes.size - done);

        if (!written)
            return -EIO;
        if (written < 0 && errno == EAGAIN)
            (void)poll(&wanted, 1, -1); /* the next write tells */
        else if (written < 0 && errno != EINTR)
            return -errno;
        done += written > 0 ? (size_t)written : 0;
    }
    return 0;
}
