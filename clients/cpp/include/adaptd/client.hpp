// A connection to one daemon.
#pragma once

#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "adaptd/opened_set.hpp"
#include "adaptd/options.hpp"

namespace adaptd {

/// Any thread may use it. Copies share one connection, which lasts until they and their opened sets are gone.
class Client {
public:
    /// See `connect`.
    explicit Client(const std::string& endpoint = "", const Options& options = {})
        : session_(detail::shared_in_process<detail::Session>(endpoint, options)) {}

    std::string endpoint() const { return session_->dialer->endpoint.text(); }

    /// Waits for the set's layout and first values.
    OpenedSet open(const std::string& name) const {
        const auto mailbox = detail::shared_in_process<detail::Mailbox>(name);
        detail::Layout layout = session_->reconnector.link_and_follow(mailbox, session_->control, session_->timeout);
        return {session_, mailbox, std::move(layout), {}};
    }

    /// Returns at once, gives the fallback's values marked stale, and picks up the daemon when it appears.
    /// The fallback's order is that of the values and the gradients from then on.
    OpenedSet open(const std::string& name, const Table& fallback) const {
        detail::Layout layout;
        layout.has_shapes = false;
        std::vector<double> flat;
        for (const auto& [param, value] : fallback) {
            if (layout.find(param)) throw Invalid("the fallback names " + detail::in_quotes(param) + " twice");
            const std::vector<double> part = value.numbers();
            const bool is_flat = value.type() == Data::Type::array || value.type() == Data::Type::list;
            layout.add(param, std::vector<std::size_t>(is_flat ? 1 : 0, part.size()), "");
            flat.insert(flat.end(), part.begin(), part.end());
        }
        if (flat.empty() || !std::all_of(flat.begin(), flat.end(), [](double x) { return std::isfinite(x); })) {
            throw Invalid("a fallback must hold finite numbers");
        }
        const auto mailbox = detail::shared_in_process<detail::Mailbox>(name);
        OpenedSet opened(session_, mailbox, layout, flat);
        session_->reconnector.follow(mailbox, layout);
        return opened;
    }

    /// Makes a set from a config's table, and opens it. Repeating it keeps what was learned.
    OpenedSet create(const std::string& name, const Table& spec) const {
        session_->command("create", {{"set", name}, {"spec", spec}});
        return open(name);
    }

    /// Deletes a set. `delete` itself is a keyword.
    Data remove(const std::string& name) const {
        session_->reconnector.note_deletion(name, true);
        try {
            return session_->command("delete", {{"set", name}});
        } catch (const Refused&) {
            session_->reconnector.note_deletion(name, false);
            throw;
        }
    }

    std::vector<std::string> sets() const {
        std::vector<std::string> names;
        const Data reply = request("sets");
        for (const Data& each : reply["sets"].list()) names.push_back(each.text());
        return names;
    }

    /// The daemon's own state, and a few figures for each set.
    Data status() const { return request("status"); }

    /// A set's managing calls alone, without subscribing to its values.
    Managing manage(const std::string& name) const { return {session_, name, nullptr}; }

    /// Any operation of docs/protocol.md.
    Data request(const std::string& op, Table body = {}) const { return session_->request(op, std::move(body)); }

private:
    std::shared_ptr<detail::Session> session_;
};

/// Returns at once; the daemon need not be up yet.
/// `endpoint` is "ipc:///some/folder" or "tcp://host:port"; by default $ADAPTD_ENDPOINT, or this user's daemon.
inline Client connect(const std::string& endpoint = "", const Options& options = {}) {
    return Client(endpoint, options);
}

}  // namespace adaptd
