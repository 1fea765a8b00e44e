/* Host stand-ins for inference kernels. Like those, they trust the pointers that they are given. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xmmintrin.h>

/* Moves four floats at a time, as a float4 does in CUDA, so `data` must be aligned to 16 bytes. */
void relu_in_place(float *data, int count)
{
    for (int i = 0; i < count; i += 4)
        _mm_store_ps(data + i, _mm_max_ps(_mm_load_ps(data + i), _mm_setzero_ps()));
}

/* The cache ends where mapped memory does, like the last allocation on a device. NULL if there is no room. */
float *cache_create(int count)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t size = ((size_t)count * sizeof(float) + page - 1) / page * page;
    char *start = mmap(NULL, size + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start, size, PROT_READ | PROT_WRITE) != 0)
        return NULL;
    return (float *)(start + size) - count;
}

void cache_append(float *cache, int used, const float *values, int count)
{
    memcpy(cache + used, values, (size_t)count * sizeof(float));
}
