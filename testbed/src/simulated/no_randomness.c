// Preloaded into a simulation, this takes the place of the system's random numbers. Rust's hash maps and tokio's
// `select!` draw their order from those, and neither can be given a seed.

#include <string.h>
#include <sys/random.h>

ssize_t getrandom(void *buffer, size_t length, unsigned int flags) {
    (void)flags;
    memset(buffer, 1, length);
    return (ssize_t)length;
}
