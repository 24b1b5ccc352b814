// A link over ZeroMQ. A thread of its own, the carrier, moves frames between a private channel and the sockets.
#pragma once

#include <memory>
#include <mutex>
#include <thread>

#include "adaptd/detail/dialer.hpp"
#include "adaptd/detail/link.hpp"

namespace adaptd::detail {

class SocketLink final : public Link {
public:
    SocketLink(std::shared_ptr<const Dialer> dialer, const Description& set, std::int64_t timeout)
        : Link(set, -1, new_doorbell(), 0),
          dialer_(std::move(dialer)),
          topic_(prefix(Kind::values, with_sections, set.set_id)),
          values_(dialer_->socket(ZMQ_SUB)),
          inputs_(dialer_->socket(ZMQ_DEALER)),
          pushed_(words_, memory_.get() + geometry_.ring_offset, geometry_.ring_bytes) {
        const std::string in = dialer_->endpoint.address(set.is_large ? Port::large_in : Port::small_in);
        const std::string out = dialer_->endpoint.address(set.is_large ? Port::large_out : Port::small_out);
        // ZMQ_CONFLATE would spare the draining, but in libzmq 4.3.5 it leaks whenever a read meets a write.
        values_.set(ZMQ_RCVHWM, set.is_large ? 4 : 1000);
        values_.set(ZMQ_SUBSCRIBE, {reinterpret_cast<const char*>(&topic_), sizeof topic_});
        values_.connect(out);
        // Without IMMEDIATE, gradients would queue while the daemon is away and arrive as a backlog.
        inputs_.set(ZMQ_IMMEDIATE, 1);
        inputs_.set(ZMQ_SNDHWM, set.is_large ? 4 : 1000);
        inputs_.set(ZMQ_RCVHWM, 0);  // each input has at most one answer, and a limit would lose some
        inputs_.set(ZMQ_LINGER, static_cast<int>(linger / millisecond));
        if (may_send) inputs_.connect(in);
        if (!values_.await(ZMQ_POLLIN, timeout) || (may_send && !inputs_.await(ZMQ_POLLOUT, timeout))) {
            dialer_->require_descriptors();
            throw Unavailable("the daemon answers, but not at " + in + " and " + out + "; is a firewall in the way?");
        }
        carry_values();
        carrier_ = std::thread([this] { run(); });
    }

    ~SocketLink() override {
        if (!stop_carrier()) return;
        const std::int64_t deadline = monotonic() + linger;
        while (carry_inputs() || (!held_.empty() && inputs_.await(ZMQ_POLLOUT, deadline - monotonic()))) {
        }
    }

    bool is_cut() const noexcept override { return is_closing_; }

    void disconnect() override {
        if (!stop_carrier()) return;
        carry_answers();
        is_blocked_ = true;
        values_.close();
        inputs_.close();
    }

    void hear(std::string_view frame) override {
        if (!is_values(frame)) return;
        const std::int64_t stamp = output_header(frame.data()).stamp;
        const std::lock_guard<std::mutex> lock(publishing_);
        if (stamp <= newest_stamp_) return;
        newest_stamp_ = stamp;
        publications_.write(frame.data(), frame.size());
    }

private:
    static constexpr std::int64_t linger = 200 * millisecond;  // for what was pushed just before closing
    static constexpr int frames_a_turn = 256;

    static Descriptor new_doorbell() {
        Descriptor doorbell(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
        if (doorbell.get() < 0) throw Error("no descriptor for a set's link: " + last_error());
        return doorbell;
    }

    /// Returns whether it was still running.
    bool stop_carrier() {
        if (is_closing_.exchange(true)) return false;
        ring_doorbell();
        carrier_.join();
        return true;
    }

    bool is_values(std::string_view frame) const noexcept {
        if (frame.size() < geometry_.frame_bytes || frame.size() > geometry_.buffer_bytes) return false;
        Prefix found = output_header(frame.data()).prefix;
        found.flags = topic_.flags;  // only a publication has them
        return std::memcmp(&found, &topic_, sizeof topic_) == 0;
    }

    void run() {
        ::pthread_setname_np(::pthread_self(), "adaptd-link");
        for (Lookout lookout; !is_closing_;) {
            const int sent = carry_inputs();
            if (sent) lookout.note_input();
            const auto wanted = static_cast<short>(held_.empty() ? ZMQ_POLLIN : ZMQ_POLLIN | ZMQ_POLLOUT);
            zmq_pollitem_t items[] = {{values_.get(), 0, ZMQ_POLLIN, 0},
                                      {inputs_.get(), 0, wanted, 0},
                                      {nullptr, doorbell_.get(), ZMQ_POLLIN, 0}};
            zmq_poll(items, 3, sent == frames_a_turn ? 0 : lookout.pause_ms());
            if (items[1].revents & ZMQ_POLLIN) carry_answers();
            if (items[0].revents) carry_values();
            if (eventfd_t rings; items[2].revents) ::eventfd_read(doorbell_.get(), &rings);
        }
    }

    /// Returns how many frames it sent. One that the socket does not take is held, and `push` fails meanwhile.
    int carry_inputs() {
        int sent = 0;
        for (; sent < frames_a_turn && (!held_.empty() || pushed_.take(held_)); ++sent) {
            if (!inputs_.send({held_.data(), held_.size()})) break;
            InputHeader header;
            std::memcpy(&header, held_.data(), sizeof header);
            if (header.prefix.flags & wants_reply) awaited_ = header.sequence;
            held_.clear();
        }
        is_blocked_.store(!held_.empty(), std::memory_order_relaxed);
        return sent;
    }

    void carry_values() {
        Message messages[2];  // a receive that fails empties its message
        int taken = 0;
        while (taken < frames_a_turn && values_.receive(messages[taken % 2])) ++taken;
        if (taken) hear(messages[(taken - 1) % 2].bytes());
    }

    void carry_answers() {
        for (Message message; inputs_.receive(message);) {
            const std::string_view frame = message.bytes();
            if (frame.size() != sizeof(OutputHeader) && !is_values(frame)) continue;
            const OutputHeader header = output_header(frame.data());
            if (header.reason) store_release(words_.refused, ++refused_ * 256 + std::min<Word>(header.reason, 255));
            if (header.sequence == awaited_ && (header.reason || is_values(frame))) {
                replies_.write(frame.data(), frame.size());
            }
        }
    }

    const std::shared_ptr<const Dialer> dialer_;
    const Prefix topic_;
    std::atomic<bool> is_closing_{false};
    std::mutex publishing_;  // between the carrier and threads that give commands; the loop never takes it
    std::int64_t newest_stamp_ = 0;

    // Only the carrier uses these while it runs.
    Socket values_, inputs_;
    RingReader pushed_;
    std::vector<char> held_;
    std::uint32_t awaited_ = 0;
    Word refused_ = 0;
    std::thread carrier_;
};

}  // namespace adaptd::detail
