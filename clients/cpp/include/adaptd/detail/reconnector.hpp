// Keeps opened sets linked across restarts, from a thread of its own, so that no control loop has to wait.
#pragma once

#include <list>
#include <optional>

#include "adaptd/detail/control.hpp"
#include "adaptd/detail/mailbox.hpp"
#include "adaptd/detail/shared_link.hpp"
#include "adaptd/detail/socket_link.hpp"
#include "adaptd/options.hpp"

namespace adaptd::detail {

class Reconnector {
public:
    Reconnector(const std::shared_ptr<const Dialer>& dialer, const Options& options)
        : dialer_(dialer), options_(options), control_(dialer), thread_([this] { run(); }) {}

    ~Reconnector() {
        {
            const std::lock_guard<std::mutex> lock(mutex_);
            is_closing_ = true;
        }
        control_.cancel();
        changed_.notify_all();
        thread_.join();
    }

    /// Links the set in the caller's thread, or throws. Returns its layout.
    Layout link_and_follow(const std::shared_ptr<Mailbox>& mailbox, Control& control, std::int64_t timeout) {
        Followed followed{mailbox, {}};
        greet(timeout);  // opens the thread's own connection, before sets use up the descriptors
        link(followed, *mailbox, control, timeout);
        add(followed);
        return followed.opened;
    }

    void follow(const std::shared_ptr<Mailbox>& mailbox, const Layout& opened) { add({mailbox, opened}); }

    /// Notes that this client is deleting the set itself, so that there is no warning when it goes missing.
    void note_deletion(const std::string& name, bool is_deleted) {
        dialer_->origin.require_same_process();
        const std::lock_guard<std::mutex> lock(mutex_);
        for (const auto& followed : mailboxes_) {
            const auto mailbox = followed.lock();
            if (mailbox && mailbox->set_name == name) mailbox->deleted_id = is_deleted ? mailbox->set_id.load() : 0;
        }
    }

    /// Asks the daemon for changes now, and waits until they are in the opened sets' mailboxes.
    void refresh() {
        std::unique_lock<std::mutex> lock(mutex_);
        const std::uint64_t mine = ++asked_;
        changed_.notify_all();
        changed_.wait_for(lock, std::chrono::nanoseconds(patience), [&] { return served_ >= mine; });
    }

private:
    static constexpr std::int64_t interval = 200 * millisecond;  // between two questions to the daemon
    // The same while a set is catching up, so that a freeze or a new bound stops it soon.
    static constexpr std::int64_t ramp_interval = 10 * millisecond;
    static constexpr std::int64_t patience = 2 * second;

    struct Followed {
        std::weak_ptr<Mailbox> mailbox;
        Layout opened;
        std::shared_ptr<const LayoutMap> layout_map = {};
        std::optional<std::int64_t> generation = {};  // the daemon's, when the set was last described
        std::uint64_t links_made = 0;
        bool has_failed = false;
    };

    struct Greeting {
        std::int64_t generation;  // changes whenever a client may have to open a set again
        std::optional<RoundTrip> trip;
    };

    void add(const Followed& followed) {
        dialer_->origin.require_same_process();
        const std::lock_guard<std::mutex> lock(mutex_);
        newcomers_.push_back(followed);
        mailboxes_.remove_if([](const std::weak_ptr<Mailbox>& mailbox) { return mailbox.expired(); });
        mailboxes_.push_back(followed.mailbox);
        if (!followed.layout_map) ++asked_;
        changed_.notify_all();
    }

    void run() {
        ::pthread_setname_np(::pthread_self(), "adaptd-connect");
        std::list<Followed> sets;
        std::string trouble;
        for (std::uint64_t serving = 0;;) {
            const std::chrono::nanoseconds pause(is_any_lagging(sets) ? ramp_interval : interval);
            {
                std::unique_lock<std::mutex> lock(mutex_);
                served_ = serving;
                changed_.notify_all();
                changed_.wait_for(lock, pause, [this] { return is_closing_ || asked_ > served_; });
                if (is_closing_) return;
                serving = asked_;
                sets.splice(sets.end(), newcomers_);
            }
            try {
                look_after(sets);
                trouble.clear();
            } catch (const Unavailable&) {
                // The daemon is away, which `stale` shows.
            } catch (const std::exception& error) {
                if (std::exchange(trouble, error.what()) != error.what()) warn(trouble + "; trying again");
            }
        }
    }

    bool is_any_lagging(const std::list<Followed>& sets) const {
        const std::int64_t lately = monotonic() - interval;
        return relinked_at_ > lately || std::any_of(sets.begin(), sets.end(), [&](const Followed& followed) {
                   const auto mailbox = followed.mailbox.lock();
                   return mailbox && mailbox->has_lagged_since(lately);
               });
    }

    void look_after(std::list<Followed>& sets) {
        sets.remove_if([](const Followed& followed) {
            const auto mailbox = followed.mailbox.lock();
            if (mailbox) mailbox->free_retired();
            return !mailbox;
        });
        if (sets.empty()) return;
        for (Followed& followed : sets) {
            const auto mailbox = followed.mailbox.lock();
            if (const auto link = mailbox ? mailbox->link() : nullptr; link && link->is_cut()) {
                unlink(*mailbox, Reason::none, "");
                followed.generation.reset();
            }
        }
        Greeting hello;
        try {
            hello = greet(patience);
        } catch (const Refused& refusal) {
            for (Followed& followed : sets) complain(followed, refusal);
            return;
        }
        // Sets that failed last time come last, so that their timeouts delay no other.
        sets.sort([](const Followed& a, const Followed& b) { return a.has_failed < b.has_failed; });
        for (Followed& followed : sets) {
            const auto mailbox = followed.mailbox.lock();
            if (!mailbox) continue;
            if (followed.generation != hello.generation) {
                relink(followed, *mailbox, hello.generation);
            } else if (const auto link = mailbox->link(); link && hello.trip) {
                post(followed, *mailbox, link, *hello.trip);
            }
        }
    }

    Greeting greet(std::int64_t timeout) {
        const std::int64_t asked_at = monotonic();
        const Data hello = control_.request("hello", {}, timeout);
        if (const std::int64_t spoken = hello["protocol"].integer(); spoken != frame_protocol) {
            throw Refused("the daemon at " + dialer_->endpoint.text() + " speaks protocol " + std::to_string(spoken) +
                              ", not " + std::to_string(frame_protocol) + "; use a client of its version",
                          "protocol");
        }
        Greeting greeting{hello["generation"].integer(), {}};
        if (const Data* stamp = hello.find("stamp")) greeting.trip = {asked_at, stamp->integer(), monotonic()};
        return greeting;
    }

    void relink(Followed& followed, Mailbox& mailbox, std::int64_t generation) {
        const std::uint64_t links_made = followed.links_made;
        try {
            link(followed, mailbox, control_, patience);
            if (followed.links_made != links_made && !followed.layout_map->envelope.empty()) relinked_at_ = monotonic();
        } catch (const Refused& refusal) {
            complain(followed, refusal);
            if (refusal.reason() == "unknown_set" || refusal.reason() == "layout_changed") {
                followed.generation = generation;
            }
        } catch (const std::exception& error) {
            if (!mailbox.link()) complain(followed, Refused(error.what(), "other"));
            if (mailbox.link() || dynamic_cast<const Unavailable*>(&error)) throw;
        }
    }

    void link(Followed& followed, Mailbox& mailbox, Control& control, std::int64_t timeout) const {
        const std::int64_t asked_at = monotonic();
        const Description set(control.request("open", {{"set", mailbox.set_name}}, timeout));
        const RoundTrip trip{asked_at, set.stamp, monotonic()};
        // First, since the new link may need its descriptors.
        if (mailbox.link() && followed.layout_map->set_id != set.set_id) unlink(mailbox, Reason::none, "");
        std::shared_ptr<Link> link = mailbox.link();
        if (!link || !followed.layout_map->describes(set)) {
            if (followed.opened.params.empty()) followed.opened = set.layout;
            followed.layout_map = std::make_shared<const LayoutMap>(set, followed.opened);
        }
        if (!link) {
            link = connect(set, control, timeout);
            ++followed.links_made;
        }
        link->note_description(set);
        mailbox.set_id = set.set_id;
        followed.generation = set.generation;
        followed.has_failed = false;
        post(followed, mailbox, link, trip);
    }

    std::shared_ptr<Link> connect(const Description& set, Control& control, std::int64_t timeout) const {
        dialer_->require_descriptors();
        // A monitor key may not send, and every channel has a ring for input, so such a key reads over ZeroMQ.
        if (set.may_send && options_.shared_memory.value_or(true)) {
            const bool is_optional = !options_.shared_memory.has_value();
            try {
                return share(set, control, timeout, is_optional);
            } catch (const NoSharedMemory&) {
                if (!is_optional) throw;
            } catch (const Refused& refusal) {
                if (!is_optional || refusal.reason() != "limit") throw;
            }
        }
        return std::make_shared<SocketLink>(dialer_, set, timeout);
    }

    std::shared_ptr<Link> share(const Description& set, Control& control, std::int64_t timeout,
                                bool is_optional) const {
        const Table body{{"set", set.name}, {"set_id", set.set_id}, {"sections", true}};
        const Data offer = control.request("share", body, timeout);
        const std::string& folder = dialer_->endpoint.folder;  // a container may see it under another path
        const std::string address = (folder.empty() ? "" : folder + "/") + offer["socket"].text();
        // Another host must not send us to just any socket here.
        if (folder.empty() && address.rfind(abstract_prefix, 0) != 0) {
            throw NoSharedMemory("it named a socket that is not adaptd's");
        }
        const std::string ticket = offer["ticket"].text() + (is_optional ? optional_mark : "");
        return std::make_shared<SharedLink>(set, redeem(address, ticket, timeout));
    }

    static void post(const Followed& followed, Mailbox& mailbox, std::shared_ptr<Link> link, const RoundTrip& trip) {
        mailbox.post(std::make_unique<Mail>(Mail{std::move(link), followed.links_made, followed.layout_map, trip}), "");
    }

    static void unlink(Mailbox& mailbox, Reason why, const std::string& problem) {
        const std::shared_ptr<Link> old = mailbox.link();
        auto mail = std::make_unique<Mail>();
        mail->refusal = why;
        mailbox.post(std::move(mail), problem);
        if (old) old->disconnect();
    }

    void complain(Followed& followed, const Refused& refusal) {
        followed.generation.reset();
        followed.has_failed = true;
        const auto mailbox = followed.mailbox.lock();
        if (!mailbox || mailbox->problem() == refusal.what()) return;
        unlink(*mailbox, reason_from_word(refusal.reason()), refusal.what());
        const bool is_deleted = mailbox->deleted_id && mailbox->deleted_id == mailbox->set_id;
        if (is_deleted && refusal.reason() == "unknown_set") return;
        warn(refusal.what() + std::string("; the last values stay in use"));
    }

    void warn(const std::string& text) const {
        if (options_.warn && !control_.is_cancelled()) options_.warn(text);
    }

    const std::shared_ptr<const Dialer> dialer_;
    const Options options_;
    Control control_;
    std::int64_t relinked_at_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::list<Followed> newcomers_;
    std::list<std::weak_ptr<Mailbox>> mailboxes_;  // of all opened sets
    std::uint64_t asked_ = 0, served_ = 0;  // rounds of questions to the daemon: wanted by other threads, and done
    bool is_closing_ = false;
    std::thread thread_;
};

}  // namespace adaptd::detail
