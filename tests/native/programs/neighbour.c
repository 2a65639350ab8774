/* Built twice, as libraries 1 and 2. The first must find the second, and not itself. */
#include <dlfcn.h>

int neighbour(void)
{
    static int depth;
    if (POSITION == 2 || depth++)
        return POSITION;
    int (*next)(void) = (int (*)(void))dlsym(RTLD_NEXT, "neighbour");
    return next ? next() : 0;
}
