// Requests to the control socket, and plain words for why one got no answer.
#pragma once

#include <pwd.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

#include "adaptd/detail/dialer.hpp"
#include "adaptd/detail/wire.hpp"

namespace adaptd::detail {

/// Who gave a command, for the set's history. The daemon cannot check this, unlike the name of a key.
inline const std::string& caller() {
    static const std::string who = [] {
        char host[256] = {}, room[4096];
        ::gethostname(host, sizeof host - 1);
        passwd entry{}, *found = nullptr;
        ::getpwuid_r(::getuid(), &entry, room, sizeof room, &found);
        return (found ? found->pw_name : std::to_string(::getuid())) + "@" + host;
    }();
    return who;
}

/// Each request has a connection to itself, so none waits for another thread's.
class Control {
public:
    explicit Control(std::shared_ptr<const Dialer> dialer) : dialer_(std::move(dialer)) {}

    Data request(const std::string& op, Table body, std::int64_t timeout) {
        body.emplace_back("op", op);
        body.emplace_back("by", caller());
        const std::string message = pack(std::move(body));
        dialer_->origin.require_same_process();
        // After a failure the connection is closed, or a late answer could pass for the next request's.
        std::unique_ptr<Line> line = idle_line();
        if (!line) line = dial(monotonic() + timeout);
        Data reply = exchange(*line, message, timeout);
        if (const std::lock_guard<std::mutex> lock(mutex_); idle_.size() < most_idle) idle_.push_back(std::move(line));
        if (reply["ok"].flag()) return reply;
        const std::string &reason = reply["reason"].text(), &error = reply["error"].text();
        if (reason == "invalid" || reason == "unknown_param" || reason == "out_of_bounds") throw Invalid(error, reason);
        throw Refused(error, reason);
    }

    /// Makes the present request fail soon, and later ones at once.
    void cancel() noexcept { is_cancelled_ = true; }
    bool is_cancelled() const noexcept { return is_cancelled_; }

private:
    static constexpr int turned_away = ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL;
    static constexpr int hung_up = ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL;
    static constexpr int ended = ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_CLOSED;
    static constexpr int most_hang_ups = 3;      // before the key is blamed; one may only be a stopping daemon
    static constexpr std::size_t most_idle = 2;  // connections that are kept for later requests

    /// One connection to the control socket. It never reconnects: unread events of retries would stall ZeroMQ.
    struct Line {
        explicit Line(const Dialer& dialer) : socket(dialer.socket(ZMQ_DEALER)), events(dialer.bare_socket(ZMQ_PAIR)) {
            const std::string name = "inproc://events-" + std::to_string(dialer.unique_number());
            const int watched = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED | turned_away | hung_up | ended;
            socket.set(ZMQ_RECONNECT_IVL, -1);
            checked(zmq_socket_monitor(socket.get(), name.c_str(), watched));
            events.connect(name);
            socket.connect(dialer.endpoint.address(Port::control));
        }
        ~Line() { zmq_socket_monitor(socket.get(), nullptr, 0); }

        int next_event() {
            Message event, address;
            std::uint16_t number = 0;
            if (events.receive(event) && events.receive(address)) {
                std::memcpy(&number, event.bytes().data(), sizeof number);
            }
            return number;
        }

        Socket socket, events;
    };

    std::unique_ptr<Line> idle_line() {
        const std::lock_guard<std::mutex> lock(mutex_);
        while (!idle_.empty()) {
            std::unique_ptr<Line> line = std::move(idle_.back());
            idle_.pop_back();
            if (!line->events.await(ZMQ_POLLIN, 0)) return line;
        }
        return nullptr;
    }

    std::unique_ptr<Line> dial(std::int64_t deadline) const {
        for (int hang_ups = 0;; std::this_thread::sleep_for(std::chrono::nanoseconds(longest_nap))) {
            const auto is_last_try = [&] { return is_cancelled_ || monotonic() + longest_nap >= deadline; };
            try {
                dialer_->require_descriptors();
                dialer_->look_up_host();
            } catch (const Error&) {
                if (is_last_try()) throw;
                continue;
            }
            auto line = std::make_unique<Line>(*dialer_);
            int event = await(*line, deadline);
            const bool is_listening = event == ZMQ_EVENT_CONNECTED;
            if (is_listening) event = await(*line, deadline);
            if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) return line;
            hang_ups += event == hung_up;
            if (event & turned_away || hang_ups >= most_hang_ups) throw Refused(why_turned_away(event), "key");
            if (is_last_try()) throw Unavailable(is_listening && !event ? why_silent() : why_absent());
        }
    }

    Data exchange(Line& line, const std::string& message, std::int64_t timeout) const {
        if (line.socket.send(message)) await(line, monotonic() + timeout);
        if (Message answer; line.socket.receive(answer)) return unpack(answer.bytes());
        throw Unavailable(the_daemon() + " did not answer; the request may still take effect");
    }

    /// Returns the line's next event, or 0 if an answer or the deadline comes first.
    int await(Line& line, std::int64_t deadline) const {
        for (std::int64_t left; !is_cancelled_ && (left = deadline - monotonic()) > 0;) {
            zmq_pollitem_t items[] = {{line.socket.get(), 0, ZMQ_POLLIN, 0}, {line.events.get(), 0, ZMQ_POLLIN, 0}};
            if (zmq_poll(items, 2, whole_milliseconds(std::min(left, longest_nap))) > 0) {
                return items[0].revents ? 0 : line.next_event();
            }
        }
        return 0;
    }

    std::string the_daemon() const { return "the daemon at " + dialer_->endpoint.text(); }

    std::string why_silent() const {
        return "no daemon answers at " + dialer_->endpoint.text() +
               ", though something listens; is it paused? Nothing was sent";
    }

    std::string why_absent() const {
        const std::string& folder = dialer_->endpoint.folder;
        if (!folder.empty() && ::access(folder.c_str(), X_OK) < 0 && errno == EACCES) {
            return "this user may not enter " + folder + "; \"adaptd serve --group\" shares a daemon";
        }
        return "no daemon answers at " + dialer_->endpoint.text() + "; start one with \"adaptd serve\"";
    }

    std::string why_turned_away(int event) const {
        if (!dialer_->key) {
            return the_daemon() + " needs a key; pass one from \"adaptd keys new\" as Options::key or ADAPTD_KEY";
        }
        if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH) {
            return the_daemon() + " has not granted this key; \"adaptd keys list\" on its machine shows those it has";
        }
        return the_daemon() + " rejected this key: it was made for another daemon, or this one runs without keys";
    }

    const std::shared_ptr<const Dialer> dialer_;
    std::atomic<bool> is_cancelled_{false};
    std::mutex mutex_;
    std::vector<std::unique_ptr<Line>> idle_;
};

}  // namespace adaptd::detail
