// A ring for input and two double buffers for values. docs/protocol.md has the argument for each ordering.
//
// Over shared memory the engine is at the far end. Over ZeroMQ a thread of this process is, so the control loop
// runs the same code on both transports. The words are another process's as much as ours, and so are reached
// through the compiler's atomic built-ins: std::atomic_ref needs C++20.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>

#include <vector>

#include "adaptd/detail/frames.hpp"
#include "adaptd/detail/system.hpp"

namespace adaptd::detail {

using Word = std::uint64_t;

inline Word load_acquire(const Word& word) noexcept { return __atomic_load_n(&word, __ATOMIC_ACQUIRE); }
inline void store_release(Word& word, Word value) noexcept { __atomic_store_n(&word, value, __ATOMIC_RELEASE); }
inline void acquire_fence() noexcept { __atomic_thread_fence(__ATOMIC_ACQUIRE); }
inline void release_fence() noexcept { __atomic_thread_fence(__ATOMIC_RELEASE); }
inline void full_fence() noexcept { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

inline constexpr std::size_t cache_line = 64;

struct DoubleBufferWords {
    Word counter;            // far end: twice the frames written, plus 1 while it writes the next
    Word waiting;            // loop: 1 while it sleeps on the counter
    Word sections_bytes[2];  // far end: for each buffer, by how much sections lengthen its frame
};

struct ChannelWords {
    alignas(cache_line) Word head;       // loop: bytes ever written to the ring
    Word loop_cpu;                       // loop: 1 plus the CPU of its last step, on which the engine must not spin
    alignas(cache_line) Word tail;       // far end: bytes ever taken from it
    alignas(cache_line) Word listening;  // far end: 1 while it watches the ring
    Word refused;                        // far end: refusals times 256, plus the last one's reason
    Word engine_cpu;                     // engine: 1 plus the CPU of its last reply, on which the loop must not spin
    alignas(cache_line) DoubleBufferWords publications;
    alignas(cache_line) DoubleBufferWords replies;
};
static_assert(sizeof(ChannelWords) == 5 * cache_line);

/// After the words come two buffers for publications, two for replies, then the ring.
struct Geometry {
    Geometry(std::size_t size, std::size_t itemsize, std::size_t max_frame_bytes) noexcept
        : frame_bytes(sizeof(OutputHeader) + size * itemsize),
          buffer_bytes(round_up(std::max(frame_bytes, max_frame_bytes), cache_line)),
          ring_offset(sizeof(ChannelWords) + 4 * buffer_bytes),
          ring_bytes(round_up(std::max(max_input_bytes(size, itemsize) + 2 * sizeof(Word),
                                       2 * (sizeof(InputHeader) + size * itemsize + 2 * sizeof(Word))),
                              cache_line)),
          total_bytes(ring_offset + ring_bytes) {}

    std::size_t frame_bytes;  // without sections
    std::size_t buffer_bytes, ring_offset, ring_bytes, total_bytes;
};

/// Frame n lies in buffer n % 2. One thread writes, and never waits; one reads.
/// A copy may overlap a write, and is then thrown away. If the writer is a thread of this process, both go by atomic
/// words, so that this is no data race. Against another process, memcpy is safe and quicker.
class DoubleBuffer {
public:
    DoubleBuffer(DoubleBufferWords& words, char* buffers, const Geometry& geometry, bool is_shared) noexcept
        : words_(words),
          buffers_(reinterpret_cast<Word*>(buffers)),
          stride_(geometry.buffer_bytes / sizeof(Word)),
          frame_bytes_(geometry.frame_bytes),
          is_shared_(is_shared) {}

    /// Copies the newest frame to `copy`, which has a buffer's size, and returns it.
    /// The result is empty if that frame is number `seen`, or the writer keeps overtaking the copy.
    std::string_view read(Word& seen, Word* copy) const noexcept {
        for (int tries = 0; tries < 3; ++tries) {
            const Word number = load_acquire(words_.counter) / 2;
            if (number == seen) break;
            const Word* buffer = buffers_ + number % 2 * stride_;
            const Word more = load_acquire(words_.sections_bytes[number % 2]);
            const std::size_t length = std::min<Word>(frame_bytes_ + more, stride_ * sizeof(Word));
            if (is_shared_) {
                std::memcpy(copy, buffer, length);
            } else {
                for (std::size_t at = 0, end = round_up(length, sizeof(Word)) / sizeof(Word); at < end; ++at) {
                    copy[at] = __atomic_load_n(buffer + at, __ATOMIC_RELAXED);
                }
            }
            acquire_fence();
            if (load_acquire(words_.counter) <= 2 * number + 2) {
                seen = number;
                return {reinterpret_cast<const char*>(copy), length};
            }
        }
        return {};
    }

    /// Watches for a frame after number `seen`, without leaving the processor.
    void spin(Word seen, std::int64_t duration) const noexcept {
        for (std::int64_t deadline = 0;;) {
            for (int look = 0; look < 64; ++look) {
                if (load_acquire(words_.counter) / 2 != seen) return;
#if defined(__x86_64__)
                __builtin_ia32_pause();
#endif
            }
            const std::int64_t now = monotonic();
            if (!deadline) deadline = now + duration;
            if (now >= deadline) return;
        }
    }

    /// Sleeps until there is a frame after number `seen`. It may return early.
    void sleep(Word seen, std::int64_t duration) const noexcept {
        const Word counter = load_acquire(words_.counter);
        if (counter / 2 != seen) return;
        const timespec timeout = as_timespec(duration);
        store_release(words_.waiting, 1);
        full_fence();
        ::syscall(SYS_futex, &words_.counter, FUTEX_WAIT, static_cast<std::uint32_t>(counter), &timeout);
        store_release(words_.waiting, 0);
    }

    /// For the far end, where that is in this process. `length` is at most a buffer's.
    void write(const char* frame, std::size_t length) const noexcept {
        const Word number = load_acquire(words_.counter) / 2 + 1;
        store_release(words_.counter, 2 * number - 1);
        release_fence();
        Word* buffer = buffers_ + number % 2 * stride_;
        for (std::size_t at = 0; at < length; at += sizeof(Word)) {
            Word word = 0;
            length - at >= sizeof word ? std::memcpy(&word, frame + at, sizeof word)
                                       : std::memcpy(&word, frame + at, length - at);
            __atomic_store_n(buffer++, word, __ATOMIC_RELAXED);
        }
        store_release(words_.sections_bytes[number % 2], std::max(length, frame_bytes_) - frame_bytes_);
        store_release(words_.counter, 2 * number);
        full_fence();
        if (load_acquire(words_.waiting)) ::syscall(SYS_futex, &words_.counter, FUTEX_WAKE, 1);
    }

private:
    DoubleBufferWords& words_;
    Word* buffers_;
    std::size_t stride_, frame_bytes_;
    bool is_shared_;
};

/// Each frame in the ring follows its length, and is padded to whole words.
constexpr std::size_t footprint(std::size_t length) { return sizeof(Word) + round_up(length, sizeof(Word)); }

class RingWriter {
public:
    RingWriter(ChannelWords& words, char* ring, std::size_t bytes) noexcept
        : words_(words), ring_(ring), bytes_(bytes) {}

    /// Has `fill` append the `length` bytes of one frame, unless the ring is full.
    template <class Fill>
    bool put(Word length, const Fill& fill) noexcept {
        const Word head = head_ + footprint(length);
        if (head - tail_ > bytes_) {
            tail_ = load_acquire(words_.tail);
            if (head - tail_ > bytes_) return false;
        }
        append(&length, sizeof length);
        fill(*this);
        at_ = round_up(at_, sizeof(Word));
        store_release(words_.head, head_ = head);
        return true;
    }

    void append(const void* source, std::size_t length) noexcept {
        const std::size_t room = bytes_ - at_;
        if (length <= room) {
            std::memcpy(ring_ + at_, source, length);
            at_ += length;
        } else {
            std::memcpy(ring_ + at_, source, room);
            std::memcpy(ring_, static_cast<const char*>(source) + room, at_ = length - room);
        }
    }

private:
    ChannelWords& words_;
    char* ring_;
    std::size_t bytes_, at_ = 0;
    Word head_ = 0, tail_ = 0;
};

/// For the far end, where that is in this process and so can trust the ring.
class RingReader {
public:
    RingReader(ChannelWords& words, const char* ring, std::size_t bytes) noexcept
        : words_(words), ring_(ring), bytes_(bytes) {}

    /// Moves the next frame into `frame`, if there is one.
    bool take(std::vector<char>& frame) {
        if (load_acquire(words_.head) == tail_) return false;
        Word length;
        std::memcpy(&length, ring_ + tail_ % bytes_, sizeof length);
        const std::size_t start = (tail_ + sizeof length) % bytes_;
        const std::size_t first = std::min<std::size_t>(length, bytes_ - start);
        frame.assign(ring_ + start, ring_ + start + first);
        frame.insert(frame.end(), ring_, ring_ + (length - first));
        store_release(words_.tail, tail_ += footprint(length));
        return true;
    }

private:
    ChannelWords& words_;
    const char* ring_;
    std::size_t bytes_;
    Word tail_ = 0;
};

}  // namespace adaptd::detail
