// An opened set's connection to the engine, for as long as the set keeps its id: the loop's end of a channel.
#pragma once

#include <sched.h>
#include <sys/eventfd.h>

#include <atomic>
#include <string_view>
#include <utility>

#include "adaptd/detail/channel.hpp"
#include "adaptd/detail/layout_map.hpp"

namespace adaptd::detail {

/// `push` makes no system call, so a thread has to look for what it left in the ring. This says how often.
class Lookout {
public:
    void note_input() noexcept { busy_until_ = monotonic() + second; }
    int pause_ms() const noexcept { return monotonic() < busy_until_ ? 1 : 10; }

private:
    std::int64_t busy_until_ = 0;
};

/// For the loop's thread, except where it says otherwise. A frame that it returns lasts until it returns the next.
class Link {
public:
    virtual ~Link() = default;

    const bool may_send;

    /// The newest publication, unless it has been returned before.
    std::string_view newest() noexcept { return publications_.read(seen_, frame_copy()); }

    void await_publication(std::int64_t duration) noexcept {
        // So that what was pushed shows in the publication that is awaited.
        if (load_acquire(words_.head) != load_acquire(words_.tail)) ring_doorbell();
        publications_.sleep(seen_, duration);
    }

    template <class Fill>
    bool put(std::size_t length, const Fill& fill) noexcept {
        return !is_blocked_.load(std::memory_order_relaxed) && ring_.put(length, fill);
    }

    /// Calls `send` until the ring has room for its frame, and returns the answer to it, or nothing.
    /// `sequence` is a reference because each call of `send` gives its frame a new number.
    template <class Send>
    std::string_view ask(const Send& send, const std::uint32_t& sequence, std::int64_t timeout) noexcept {
        std::int64_t deadline = 0;
        const auto time_left = [&] {
            const std::int64_t now = monotonic();
            if (!deadline) deadline = now + timeout;
            return is_cut() ? 0 : deadline - now;
        };
        const auto cpu = static_cast<Word>(1 + ::sched_getcpu());
        store_release(words_.loop_cpu, cpu);
        while (!send()) {
            if (time_left() <= 0) return {};
            const timespec pause = as_timespec(millisecond / 2);
            ::nanosleep(&pause, nullptr);
        }
        full_fence();
        if (!load_acquire(words_.listening)) ring_doorbell();
        if (spin_ && load_acquire(words_.engine_cpu) != cpu) replies_.spin(answered_, spin_);
        // The answer to a request that timed out may come first.
        while (true) {
            const std::string_view answer = replies_.read(answered_, frame_copy());
            if (!answer.empty() && output_header(answer.data()).sequence == sequence) return answer;
            const std::int64_t left = time_left();
            if (left <= 0) return {};
            replies_.sleep(answered_, std::min(left, longest_nap));
        }
    }

    /// How many inputs the daemon has refused, and the last reason.
    std::pair<std::uint64_t, Reason> refusals() const noexcept {
        const Word word = load_acquire(words_.refused);
        return {word / 256, reason_from_code(word % 256)};
    }

    /// From any thread: `frame` has the values as they were just after one of this handle's commands.
    virtual void hear(std::string_view frame) = 0;

    /// From any thread: whether it is certain that nothing more will come over this link.
    virtual bool is_cut() const noexcept = 0;

    /// From the thread that keeps it linked: the set's present settings.
    virtual void note_description(const Description&) {}

    /// From the same thread: frees what it can, though the loop may still be using the link.
    virtual void disconnect() {}

protected:
    /// `memory` is a shared file, or -1. `spin` is how long `ask` watches for its answer before it sleeps.
    Link(const Description& set, int memory, Descriptor doorbell, std::int64_t spin)
        : may_send(set.may_send),
          geometry_(set.layout.size, set.itemsize, set.max_frame_bytes),
          memory_(geometry_.total_bytes, memory, geometry_.buffer_bytes <= longest_paged_in),
          words_(*reinterpret_cast<ChannelWords*>(memory_.get())),
          publications_(words_.publications, memory_.get() + sizeof words_, geometry_, memory >= 0),
          replies_(words_.replies, memory_.get() + sizeof words_ + 2 * geometry_.buffer_bytes, geometry_, memory >= 0),
          doorbell_(std::move(doorbell)),
          spin_(spin),
          ring_(words_, memory_.get() + geometry_.ring_offset, geometry_.ring_bytes),
          frame_(geometry_.buffer_bytes) {
        if (geometry_.buffer_bytes <= longest_paged_in) return;
        for (std::size_t at = sizeof words_; at < geometry_.ring_offset; at += geometry_.buffer_bytes) {
            memory_.page_in(at, geometry_.frame_bytes);
        }
        memory_.page_in(geometry_.ring_offset, geometry_.ring_bytes);
    }

    void ring_doorbell() const noexcept { ::eventfd_write(doorbell_.get(), 1); }

    const Geometry geometry_;
    const Mapping memory_;
    ChannelWords& words_;
    const DoubleBuffer publications_, replies_;
    const Descriptor doorbell_;
    std::atomic<bool> is_blocked_{false};  // the far end cannot pass input on

private:
    // In a longer buffer the room for sections is not paged in, and takes memory only once it is used.
    static constexpr std::size_t longest_paged_in = 1 << 20;

    Word* frame_copy() const noexcept { return reinterpret_cast<Word*>(frame_.get()); }

    const std::int64_t spin_;
    RingWriter ring_;
    const Mapping frame_;
    Word seen_ = 0, answered_ = 0;
};

}  // namespace adaptd::detail
