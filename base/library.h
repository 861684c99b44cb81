/* base/library.h: for libraries that are loaded when they are first needed. Linked, those that only
 * S3 and the metrics server use would make every command start several times slower. */
#ifndef BALEFS_BASE_LIBRARY_H
#define BALEFS_BASE_LIBRARY_H

#include <dlfcn.h>

/* NULL if it is missing. It stays loaded. */
static inline void *library_open(const char *file)
{
    return dlopen(file, RTLD_NOW | RTLD_LOCAL);
}

/* Sets a pointer to the function of that name, and is false if the library has none. */
#define LIBRARY_FIND(library, pointer, name) ((pointer) = (__typeof__(name) *)dlsym(library, #name))

#endif
