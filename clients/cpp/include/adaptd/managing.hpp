// A set's calls for use outside the control loop. They block and throw, and any thread may make them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "adaptd/data.hpp"
#include "adaptd/detail/session.hpp"

namespace adaptd {

/// Names of parameters. None means the whole set.
class Names {
public:
    Names() = default;
    Names(std::initializer_list<std::string> names) : list(names.begin(), names.end()) {}
    Names(const std::vector<std::string>& names) : list(names.begin(), names.end()) {}
    List list;
};

/// Whether the output moves to new values within `max_rate`, or at once, as for a tool change.
enum class Move { ramped, immediate };

class Trial;

/// A command returns a receipt: "saved" says whether it is on disk, and "warning" why not.
class Managing {
public:
    const std::string& name() const noexcept { return name_; }

    /// Counters, settings and each parameter's state. Large parameters are summarised unless `full`.
    Data status(bool full = false) const { return request("status", {{"full", full}}); }

    /// The set's settings as they are now, in the form that `create` takes.
    Table spec() const { return request("spec")["spec"].table(); }

    /// Stops learning. Publishing goes on.
    Data freeze(const Names& params = {}) const { return command("freeze", {{"params", params.list}}); }

    Data resume(const Names& params = {}, bool clear_guard = false) const {
        return command("resume", {{"params", params.list}, {"clear_guard", clear_guard}});
    }

    /// Sets the parameters that `values` names.
    Data assign(const Table& values, Move how = Move::ramped) const {
        return move("assign", {{"values", values}}, how);
    }

    /// Moves a shadow set's output to what it has learned, once.
    Data promote(const Names& params = {}, Move how = Move::ramped) const {
        return move("promote", {{"params", params.list}}, how);
    }

    /// As `assign`, but learning pauses, and the daemon goes back after `seconds` unless the values are kept.
    [[nodiscard]] Trial trial(const Table& values, double seconds, Move how = Move::ramped) const;

    /// The same for a shadow set's candidate.
    [[nodiscard]] Trial trial(double seconds, Move how = Move::ramped) const;

    /// These two are for the trial that is running, whoever began it.
    Data keep() const { return moving_command("keep", {}); }
    Data end_trial() const { return moving_command("end_trial", {}); }

    /// Goes back to `init`, with fresh moments.
    Data reset(const Names& params = {}, Move how = Move::ramped) const {
        return move("reset", {{"params", params.list}}, how);
    }

    /// Changes settings: `{{"lr", 1e-3}, {"clip_norm", nullptr}}`.
    Data configure(const Table& changes) const {
        const Table body{{"changes", changes}};
        return Data(changes).find("shadow") ? moving_command("configure", body) : command("configure", body);
    }

    Data snapshot(const std::string& called) const { return command("snapshot", {{"name", called}}); }

    Data restore(const std::string& called, const Names& params = {}, Move how = Move::ramped) const {
        return move("restore", {{"name", called}, {"params", params.list}}, how);
    }

    /// Goes back to the automatic save that was the newest `ago` seconds ago.
    Data rollback(double ago, const Names& params = {}, Move how = Move::ramped) const {
        return move("rollback", {{"ago", ago}, {"params", params.list}}, how);
    }

    /// Any operation of docs/protocol.md on this set.
    Data request(const std::string& op, Table body = {}) const {
        body.emplace_back("set", name_);
        return session_->request(op, std::move(body));
    }

protected:
    friend class Client;
    friend class Trial;

    Managing(std::shared_ptr<detail::Session> session, std::string name, std::shared_ptr<detail::Mailbox> mailbox)
        : session_(std::move(session)), name_(std::move(name)), mailbox_(std::move(mailbox)) {}

    std::shared_ptr<detail::Session> session_;
    std::string name_;
    std::shared_ptr<detail::Mailbox> mailbox_;  // null unless the set is opened

private:
    Data command(const std::string& op, Table body) const {
        body.emplace_back("set", name_);
        if (mailbox_) body.emplace_back("sections", true);
        Data reply = session_->command(op, std::move(body));
        const Data* frame = reply.find("frame");
        if (frame && mailbox_) mailbox_->hear(frame->text());
        // So that the very next read obeys a freeze or a new bound.
        if (frame && mailbox_ && mailbox_->has_ramp()) session_->reconnector.refresh();
        Table receipt;
        for (const Entry& entry : reply.table()) {
            if (entry.key != "frame") receipt.push_back(entry);
        }
        return receipt;
    }

    Data move(const std::string& op, Table body, Move how) const {
        body.emplace_back("immediate", how == Move::immediate);
        return moving_command(op, std::move(body));
    }

    Data moving_command(const std::string& op, Table body) const {
        Data receipt = command(op, std::move(body));
        // If the loop itself moved the values, its next gradient counts as computed from them. If another thread did,
        // the loop is still working on the old ones, and that gradient must be refused.
        if (mailbox_) mailbox_->forget_own_reading();
        return receipt;
    }
};

}  // namespace adaptd
