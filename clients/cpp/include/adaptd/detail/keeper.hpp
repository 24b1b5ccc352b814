// Keeps opened sets linked across restarts, from a thread of its own, so that no control loop has to wait.
#pragma once

#include <list>

#include "adaptd/detail/control.hpp"
#include "adaptd/detail/mailbox.hpp"
#include "adaptd/detail/shared_link.hpp"
#include "adaptd/detail/socket_link.hpp"
#include "adaptd/options.hpp"

namespace adaptd::detail {

class Keeper {
public:
    Keeper(const std::shared_ptr<const Dialer>& dialer, const Options& options)
        : dialer_(dialer), options_(options), control_(dialer), thread_([this] { run(); }) {}

    ~Keeper() {
        {
            const std::lock_guard<std::mutex> lock(mutex_);
            is_closing_ = true;
        }
        control_.cancel();
        changed_.notify_all();
        thread_.join();
    }

    /// Links the set in the caller's thread, or throws. Returns its layout.
    Layout link_and_keep(const std::shared_ptr<Mailbox>& mailbox, Control& control, std::int64_t timeout) {
        Kept kept{mailbox, {}};
        link(kept, *mailbox, control, timeout);
        add(kept);
        return kept.opened;
    }

    void keep(const std::shared_ptr<Mailbox>& mailbox, const Layout& opened) { add({mailbox, opened}); }

private:
    static constexpr std::chrono::milliseconds interval{200};  // between two questions to the daemon
    static constexpr std::int64_t patience = 2 * second;

    struct Kept {
        std::weak_ptr<Mailbox> mailbox;
        Layout opened;
        std::int64_t set_id = 0, revision = 0, generation = 0;
        std::uint64_t links_made = 0;
    };

    void add(const Kept& kept) {
        const std::lock_guard<std::mutex> lock(mutex_);
        newcomers_.push_back(kept);
        changed_.notify_all();
    }

    void run() {
        ::pthread_setname_np(::pthread_self(), "adaptd-keeper");
        std::list<Kept> sets;
        for (;;) {
            {
                std::unique_lock<std::mutex> lock(mutex_);
                changed_.wait_for(lock, interval, [this] { return is_closing_ || !newcomers_.empty(); });
                if (is_closing_) return;
                sets.splice(sets.end(), newcomers_);
            }
            sets.remove_if([](const Kept& kept) {
                const auto mailbox = kept.mailbox.lock();
                if (mailbox) mailbox->free_retired();
                return !mailbox;
            });
            if (!sets.empty()) look_after(sets);
        }
    }

    void look_after(std::list<Kept>& sets) {
        std::int64_t generation;
        try {
            generation = greet(control_, patience);
        } catch (const Refused& refusal) {
            for (Kept& kept : sets) complain(kept, refusal, 0);
            return;
        } catch (const std::exception&) {
            return;  // the daemon is away, which `stale` shows
        }
        for (Kept& kept : sets) {
            const auto mailbox = kept.mailbox.lock();
            if (!mailbox || kept.generation == generation) continue;
            try {
                link(kept, *mailbox, control_, patience);
            } catch (const Refused& refusal) {
                const bool lasts = refusal.reason() == "unknown_set" || refusal.reason() == "layout_changed";
                complain(kept, refusal, lasts ? generation : 0);
            } catch (const std::exception& error) {
                mailbox->note_problem(error.what());
                return;
            }
        }
    }

    /// Returns the daemon's generation, which changes whenever a client may have to open a set again.
    std::int64_t greet(Control& control, std::int64_t timeout) const {
        const Data hello = control.request("hello", {}, timeout);
        if (const std::int64_t spoken = hello["protocol"].integer(); spoken != frame_protocol) {
            throw Refused("the daemon at " + dialer_->endpoint.text() + " speaks protocol " + std::to_string(spoken) +
                              ", not " + std::to_string(frame_protocol) + "; use a client of its version",
                          "protocol");
        }
        return hello["generation"].integer();
    }

    void link(Kept& kept, Mailbox& mailbox, Control& control, std::int64_t timeout) const {
        greet(control, timeout);
        const Description set(control.request("open", {{"set", mailbox.set_name}}, timeout));
        if (set.set_id != kept.set_id || set.revision != kept.revision) {
            auto mail = std::make_unique<Mail>();
            mail->clock_offset = monotonic() - set.stamp;
            if (kept.opened.params.empty()) kept.opened = set.layout;
            mail->arrangement = Arrangement(set, kept.opened);
            const bool is_new = set.set_id != kept.set_id;
            mail->link = is_new ? connect(set, control, timeout) : mailbox.link();
            mail->serial = kept.links_made += is_new;
            mailbox.post(std::move(mail), "");
        }
        mailbox.note_problem("");
        kept.set_id = set.set_id;
        kept.revision = set.revision;
        kept.generation = set.generation;
    }

    std::shared_ptr<Link> connect(const Description& set, Control& control, std::int64_t timeout) const {
        if (!options_.shared_memory || !set.may_send) return std::make_shared<SocketLink>(dialer_, set, timeout);
        const Data offer = control.request("share", {{"set", set.name}, {"set_id", set.set_id}}, timeout);
        const std::string& folder = dialer_->endpoint.folder;  // a container may see it under another path
        const std::string path = (folder.empty() ? "" : folder + "/") + offer["socket"].text();
        return std::make_shared<SharedLink>(set, redeem(path, offer["ticket"].text(), timeout));
    }

    /// The set is not tried again while the daemon's generation is `generation`.
    void complain(Kept& kept, const Refused& refusal, std::int64_t generation) const {
        kept.generation = generation;
        const auto mailbox = kept.mailbox.lock();
        if (!mailbox || mailbox->problem() == refusal.what()) return;
        kept.set_id = 0;
        auto mail = std::make_unique<Mail>();
        mail->refusal = reason_from_word(refusal.reason());
        mailbox->post(std::move(mail), refusal.what());
        if (options_.warn) options_.warn(refusal.what() + std::string("; the last values stay in use"));
    }

    const std::shared_ptr<const Dialer> dialer_;
    const Options options_;
    Control control_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::list<Kept> newcomers_;
    bool is_closing_ = false;
    std::thread thread_;
};

}  // namespace adaptd::detail
