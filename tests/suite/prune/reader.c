// Prints a file's containers as its own code sees them: through the wrappers, and through each other reference.
#include <stdint.h>
#include <stdio.h>

// The assembly defines these. Each getter returns an address, and `host_data` lies behind the containers.
extern const struct { uint32_t magic, version; const unsigned char *container; void *unused; } wrappers[];
extern const unsigned char *(*const getters[])(void);
extern const int wrapper_count, getter_count;
extern const char host_data[];

static uint64_t word(const unsigned char *at) { return *(const uint64_t *)at; }

// A payload is its number, repeated. It is printed with the SM of its entry, after each word has been read.
static void print_container(const unsigned char *at) {
  if (word(at) != 0x00100001BA55ED50) {
    printf("[payload %lu]", word(at));
    return;
  }
  printf("[");
  for (const unsigned char *entry = at + 16; entry < at + 16 + word(at + 8); entry += 64 + word(entry + 8)) {
    for (uint64_t offset = 0; offset < word(entry + 8); offset += 8)
      if (word(entry + 64 + offset) != word(entry + 64)) printf("damaged");
    printf(" %u:%lu", *(const uint32_t *)(entry + 28), word(entry + 64));
  }
  printf("]");
}

int report(void) {
  for (int i = 0; i < wrapper_count; i++) print_container(wrappers[i].container);
  for (int i = 0; i < getter_count; i++) print_container(getters[i]());
  return puts(host_data) < 0;
}
