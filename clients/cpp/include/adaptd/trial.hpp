// A handle on values that the daemon is trying. Its calls block and throw, as the managing calls do.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "adaptd/managing.hpp"

namespace adaptd {

/// Mean losses. Each is empty without any input that had one.
struct TrialResult {
    std::optional<double> loss_before;  // of the set's own values, over their last 5 to 10 s of input
    std::optional<double> loss_during;  // since the trial's values arrived
};

/// The daemon goes back by itself, unless `keep` comes first. Destroying the handle only makes that sooner.
class Trial {
public:
    Trial(Trial&& other) : set_(other.set_), id_(std::exchange(other.id_, 0)), ended_(std::move(other.ended_)) {}
    Trial& operator=(Trial&&) = delete;

    ~Trial() {
        try {
            if (id_) end();
        } catch (const Error&) {  // it then ends when its time is up
        }
    }

    /// Empty while it runs. Then "kept", "time", "client", "guard", "freeze", "command", "replaced" or "restart".
    std::string ended() {
        if (ended_.empty()) ask();
        return ended_;
    }

    /// So far, or in all once it has ended.
    TrialResult result() {
        const Data reply = ask();
        const auto loss = [&](const char* key) {
            return reply[key].is_nothing() ? std::nullopt : std::optional<double>(reply[key].number());
        };
        return {loss("loss_before"), loss("loss_during")};
    }

    /// Waits until the values have arrived within `max_rate`. False if the trial has ended instead.
    bool wait() {
        while (ended_.empty()) {
            if (ask()["arrived"].flag()) return true;
            std::this_thread::sleep_for(std::chrono::milliseconds(5));
        }
        return false;
    }

    /// Makes the values the set's own. Throws `Refused`, with the reason "trial_over", if it is too late.
    Data keep() {
        Data receipt = set_.moving_command("keep", {{"trial", id_}});
        ended_ = "kept";
        return receipt;
    }

    /// Goes back now, unless it has ended already. Returns `ended()`.
    std::string end() {
        if (ended_.empty()) ended_ = set_.moving_command("end_trial", {{"trial", id_}})["ended"].text();
        return ended_;
    }

private:
    friend class Managing;

    Trial(Managing set, const Data& receipt) : set_(std::move(set)), id_(receipt["trial"].integer()) {}

    Data ask() {
        Data reply = set_.command("trial", {{"trial", id_}});
        if (!reply["ended"].is_nothing()) ended_ = reply["ended"].text();
        return reply;
    }

    Managing set_;
    std::int64_t id_;  // 0 once it has been moved from
    std::string ended_;
};

inline Trial Managing::trial(const Table& values, double seconds, Move how) const {
    return {*this, move("assign", {{"values", values}, {"for_s", seconds}}, how)};
}

inline Trial Managing::trial(double seconds, Move how) const {
    return {*this, move("promote", {{"for_s", seconds}}, how)};
}

}  // namespace adaptd
