#include "base/demangle.h"

#include <dlfcn.h>
#include <string.h>

typedef char *demangler(const char *, char *, size_t *, int *);

/* Loaded on demand, so that nothing depends on the C++ library; with dlvsym, since the probe wraps dlsym. */
char *st_demangle(const char *symbol)
{
    static demangler *_Atomic convert;
    if (strncmp(symbol, "_Z", 2) != 0)
        return NULL;
    void *library = convert ? NULL : dlopen("libstdc++.so.6", RTLD_LAZY);
    if (library)
        convert = (demangler *)dlvsym(library, "__cxa_demangle", "CXXABI_1.3");
    return convert ? convert(symbol, NULL, NULL, NULL) : NULL;
}
