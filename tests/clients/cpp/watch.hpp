// Counts what a real-time thread must not do: allocate or free, lock, and enter the kernel.
#pragma once

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/syscall.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <iterator>

namespace watch {

inline thread_local bool is_watched = false;
inline std::atomic<long> allocations{0}, locks{0}, system_calls{0};

/// The one way to sleep that is not counted. The client never uses it.
inline void rest(long nanoseconds) {
    const timespec duration{0, nanoseconds};
    pselect(0, nullptr, nullptr, nullptr, &duration, nullptr);
}

#ifdef __SANITIZE_THREAD__  // which needs malloc, the locks and the kernel for itself

inline void this_thread() {}

#else

inline void this_thread() {
    void* volatile first = std::malloc(1);  // glibc sets a thread up at its first allocation
    std::free(first);
    std::signal(SIGSYS, [](int) { ++system_calls; });
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
    sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        ALLOW(SYS_pselect6),
        ALLOW(SYS_clock_gettime),  // where a virtual machine's clock cannot be read from the vDSO
        ALLOW(SYS_rt_sigreturn),
        ALLOW(SYS_rt_sigprocmask),  // this and the next two end a thread
        ALLOW(SYS_madvise),
        ALLOW(SYS_exit),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
    };
    const sock_fprog filter{std::size(rules), rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) std::abort();
    is_watched = true;
}

extern "C" {

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void __libc_free(void*);

void* malloc(size_t size) { return allocations += is_watched, __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return allocations += is_watched, __libc_calloc(count, size); }
void* realloc(void* old, size_t size) { return allocations += is_watched, __libc_realloc(old, size); }
void* aligned_alloc(size_t unit, size_t size) { return allocations += is_watched, __libc_memalign(unit, size); }
void free(void* old) { allocations += is_watched, __libc_free(old); }

int pthread_mutex_lock(pthread_mutex_t* mutex) {
    static const auto real = reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
    return locks += is_watched, real(mutex);
}
}

#endif

}  // namespace watch
