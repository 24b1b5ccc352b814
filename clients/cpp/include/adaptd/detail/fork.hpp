// Tells a forked child from the process that made a client. The child has none of the client's threads.
#pragma once

#include <pthread.h>

#include <atomic>
#include <memory>
#include <utility>

#include "adaptd/errors.hpp"

namespace adaptd::detail {

class Origin {
public:
    Origin() noexcept {
        [[maybe_unused]] static const int watching = ::pthread_atfork(nullptr, nullptr, [] { ++forks_; });
    }

    /// Needs no system call.
    bool is_forked() const noexcept { return forks_.load(std::memory_order_relaxed) != forks_then_; }

    void require_same_process() const {
        if (is_forked()) throw Refused(explanation(Reason::forked), name(Reason::forked));
    }

private:
    static inline std::atomic<unsigned> forks_{0};
    unsigned forks_then_ = forks_.load();
};

/// A forked child never destroys it, since that would wait for threads that are not there.
template <class T, class... Arguments>
std::shared_ptr<T> shared_in_process(Arguments&&... arguments) {
    const auto destroy = [origin = Origin()](T* made) {
        if (!origin.is_forked()) delete made;
    };
    return {new T(std::forward<Arguments>(arguments)...), destroy};
}

}  // namespace adaptd::detail
