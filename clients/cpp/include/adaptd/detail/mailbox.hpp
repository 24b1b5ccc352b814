// How other threads reach an opened set's loop, which may neither lock nor free.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "adaptd/detail/clock.hpp"
#include "adaptd/detail/link.hpp"

namespace adaptd::detail {

/// All that the loop needs to follow the daemon's set, so a newer one can replace one that was never collected.
struct Mail {
    std::shared_ptr<Link> link;  // null if the set cannot be followed
    std::uint64_t serial = 0;    // of the link
    std::shared_ptr<const LayoutMap> layout_map;
    RoundTrip trip;
    Reason refusal = Reason::none;  // why there is no link, unless a new one is being made
    Mail* next_retired = nullptr;
};

/// A piece of mail has one owner at a time: the inbox, the loop, then the retired list, for others to free.
class Mailbox {
public:
    explicit Mailbox(std::string name) : set_name(std::move(name)) {}
    ~Mailbox() {
        free_retired();
        delete inbox_.load();
        delete collected_;
    }

    const std::string set_name;

    // For the loop.

    bool has_mail() const noexcept { return inbox_.load(std::memory_order_relaxed) != nullptr; }

    /// Call it only if `has_mail`. The previous mail, and its link, may be freed from here on.
    const Mail& collect() noexcept {
        if (Mail* old = std::exchange(collected_, inbox_.exchange(nullptr))) {
            old->next_retired = retired_.load();
            while (!retired_.compare_exchange_weak(old->next_retired, old)) {
            }
        }
        return *collected_;
    }

    /// Whether the values last read are what the next gradient is computed from.
    bool has_reading() const noexcept { return reader_.load(std::memory_order_relaxed) != std::thread::id(); }
    void note_reading() noexcept { reader_.store(std::this_thread::get_id(), std::memory_order_relaxed); }
    void forget_reading() noexcept { reader_.store({}, std::memory_order_relaxed); }

    void note_ramp(const Ramp& ramp) noexcept {
        has_ramp_.store(ramp.is_active, std::memory_order_relaxed);
        lagged_at_.store(ramp.lagged_at, std::memory_order_relaxed);
    }

    // For the reconnector.

    std::atomic<std::int64_t> set_id{0};      // of the set that was last linked
    std::atomic<std::int64_t> deleted_id{0};  // of a set that this client has deleted itself

    bool has_lagged_since(std::int64_t time) const noexcept { return lagged_at_.load() > time; }

    void post(std::unique_ptr<Mail> mail, std::string problem) {
        std::shared_ptr<Link> link = mail->link;
        std::unique_ptr<Mail> missed;
        {
            const std::lock_guard<std::mutex> lock(mutex_);
            link_.swap(link);
            problem_ = std::move(problem);
            missed.reset(inbox_.exchange(mail.release()));
        }
        arrived_.notify_all();
    }

    void free_retired() {
        for (Mail* mail = retired_.exchange(nullptr); mail;) delete std::exchange(mail, mail->next_retired);
    }

    // For any thread that may block.

    bool has_ramp() const noexcept { return has_ramp_.load(); }

    void await_mail(std::int64_t duration) {
        std::unique_lock<std::mutex> lock(mutex_);
        arrived_.wait_for(lock, std::chrono::nanoseconds(duration), [this] { return has_mail(); });
    }

    std::shared_ptr<Link> link() {
        const std::lock_guard<std::mutex> lock(mutex_);
        return link_;
    }

    std::string problem() {
        const std::lock_guard<std::mutex> lock(mutex_);
        return problem_;
    }

    void hear(std::string_view frame) {
        if (const auto newest = link()) newest->hear(frame);
    }

    /// As `forget_reading`, but only if this thread made the last read.
    void forget_own_reading() noexcept {
        std::thread::id own = std::this_thread::get_id();
        reader_.compare_exchange_strong(own, {}, std::memory_order_relaxed);
    }

private:
    static_assert(std::atomic<std::thread::id>::is_always_lock_free);

    std::atomic<Mail*> inbox_{nullptr}, retired_{nullptr};
    Mail* collected_ = nullptr;
    std::atomic<std::thread::id> reader_{std::thread::id()};
    std::atomic<bool> has_ramp_{false};
    std::atomic<std::int64_t> lagged_at_{0};

    std::mutex mutex_;
    std::condition_variable arrived_;
    std::shared_ptr<Link> link_;  // the newest, collected or not
    std::string problem_;
};

}  // namespace adaptd::detail
