/* Runs one kernel each time a byte arrives, on arguments in a file that emulated_arm.py has mapped too. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

char run_kernel(uint64_t *slots);

/* Numba's record of an allocation. Arrays are cut from the shared file, so that a kernel can return them. */
typedef struct { size_t references; void *destructor, *context, *data; size_t size; void *allocator; } MemInfo;
static uintptr_t unused, end;

MemInfo *NRT_MemInfo_alloc_aligned(size_t size, unsigned alignment) {
    MemInfo *record = (MemInfo *)((unused + 7) / 8 * 8);
    uintptr_t data = ((uintptr_t)(record + 1) + alignment - 1) / alignment * alignment;
    if ((unused = data + size) > end) return NULL;
    *record = (MemInfo){.references = 1, .data = (void *)data, .size = size};
    return record;
}

void NRT_MemInfo_call_dtor(MemInfo *record) {}

int main(int count, char **arguments) {
    int file = open(arguments[1], O_RDWR);
    size_t size = lseek(file, 0, SEEK_END);
    uint64_t *slots = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (slots == MAP_FAILED || write(1, &slots, sizeof slots) < 0) return 1;
    end = (uintptr_t)slots + size;
    for (char failed; read(0, &failed, 1) == 1;) {
        unused = slots[0];
        failed = run_kernel(slots + 1);
        if (write(1, &failed, 1) < 0) return 1;
    }
    return 0;
}
