// A set as a control loop uses it.
#pragma once

#include <limits>
#include <optional>
#include <type_traits>

#include "adaptd/detail/input.hpp"
#include "adaptd/detail/reader.hpp"
#include "adaptd/managing.hpp"
#include "adaptd/trial.hpp"

namespace adaptd {

inline constexpr double no_loss = std::numeric_limits<double>::quiet_NaN();

/// The calls that are not const are for one thread at a time. Those of them that are `noexcept` never allocate,
/// lock, block or enter the kernel. A `Values` that they return is the set's own, and the next one replaces it.
class OpenedSet : public Managing {
public:
    OpenedSet(OpenedSet&&) = default;
    OpenedSet& operator=(OpenedSet&&) = default;

    /// The number of elements in the values, and in a gradient.
    std::size_t size() const noexcept { return layout_->size; }
    const std::vector<Param>& params() const noexcept { return layout_->params; }
    const Param& param(std::string_view called) const { return layout_->at(called); }

    /// The newest values that have arrived. While the daemon is gone, the last ones that were no trial's, marked stale.
    const Values& latest() noexcept { return read(receive()); }

    /// Sends d(loss)/dx as computed from `at`, by default the values last read.
    /// False means that it was not handed over. Refusals show in `refused()`.
    bool push(Numbers gradient, double loss = no_loss, const std::optional<Basis>& at = {}) noexcept {
        const bool has_basis = at || mailbox_->has_reading();
        const bool is_sure = has_basis && !has_news() && link_ && !reader_.is_stale(detail::monotonic());
        if (!is_sure && !is_alive()) return false;
        return hand_over(detail::Input::gradient(gradient, loss), basis_for(at));
    }

    /// Sends rows of `target ≈ regressor * x`: the regressor row by row, a target for each row, and a weight for
    /// each row, one for all, or none. With `outputs`, each row has that many targets. False as for `push`.
    bool observe(Numbers regressor, Numbers target, Numbers weights = {}) noexcept {
        return is_alive() && hand_over(detail::Input::observation(regressor, target, weights), reader_.basis());
    }

    /// For a model that is not linear: `observe(jacobian, adaptd::residual(r, p.candidate().values))`.
    bool observe(Numbers jacobian, const Residual& residual, Numbers weights = {}) noexcept {
        if (!residual.at && !has_read_) {
            refuse_here(Reason::nothing_read);
            return false;
        }
        return is_alive() && hand_over(linearised(jacobian, residual, weights), reader_.basis());
    }

    /// Says that these `Param`s, or all if none is given, may just have changed, so that they are learned again at
    /// once. False as for `push`.
    template <class... Params>
    bool expect_change(const Params&... params) noexcept {
        static_assert((std::is_same_v<Params, Param> && ...), "pass set.param(name), looked up outside the loop");
        return is_alive() && hand_over(detail::Input::expected_change({&params...}), reader_.basis());
    }

    /// As `push`, but waits and returns the new values, or throws `Refused` or `Unavailable`.
    const Values& step(Numbers gradient, double loss = no_loss, const std::optional<Basis>& at = {}) {
        if (!(at || mailbox_->has_reading()) || has_news() || !link_) await_link();
        return ask(detail::Input::gradient(gradient, loss), basis_for(at));
    }

    /// As `observe`, but waits as `step` does.
    const Values& fit(Numbers regressor, Numbers target, Numbers weights = {}) {
        await_link();
        return ask(detail::Input::observation(regressor, target, weights), reader_.basis());
    }

    const Values& fit(Numbers jacobian, const Residual& residual, Numbers weights = {}) {
        if (!residual.at && !has_read_) throw Invalid(explanation(Reason::nothing_read), "nothing_read");
        await_link();
        return ask(linearised(jacobian, residual, weights), reader_.basis());
    }

    /// Waits for the next publication, or throws `Unavailable`: by default after the client's timeout.
    const Values& wait(std::optional<double> seconds = {}) {
        origin_.require_same_process();
        const std::int64_t start = receive();
        const std::int64_t deadline = start + (seconds ? detail::nanoseconds(*seconds) : timeout_ + reader_.period());
        const Basis seen = reader_.basis();
        std::int64_t now = start;
        for (; reader_.basis().stamp == seen.stamp && reader_.basis().set_id == seen.set_id; now = receive()) {
            if (now >= deadline) throw Unavailable("set " + detail::in_quotes(name_) + " was not published in time");
            const std::int64_t nap = std::min(deadline - now, detail::longest_nap);
            link_ ? link_->await_publication(nap) : mailbox_->await_mail(nap);
        }
        return read(now);
    }

    /// How many of this handle's inputs were refused, not counting refusals that are still on their way.
    std::uint64_t refused() noexcept {
        count_refusals();
        return refused_;
    }

    /// The newest refusal, or why this handle cannot follow the daemon's set.
    Reason last_refusal() noexcept {
        read_mail();
        count_refusals();
        return last_refusal_;
    }

    /// Why this handle cannot follow the daemon's set, in full; empty while it can.
    std::string problem() const { return origin_.is_forked() ? explanation(Reason::forked) : mailbox_->problem(); }

private:
    friend class Client;

    OpenedSet(std::shared_ptr<detail::Session> session, const std::shared_ptr<detail::Mailbox>& mailbox,
              detail::Layout layout, const std::vector<double>& fallback)
        : Managing(std::move(session), mailbox->set_name, mailbox),
          layout_(std::make_shared<const detail::Layout>(std::move(layout))),
          reader_(layout_, fallback, detail::monotonic()),
          timeout_(session_->timeout) {
        reader_.read(receive());
    }

    /// Takes in what has arrived, and returns the time.
    std::int64_t receive() noexcept {
        read_mail();
        const std::string_view frame = link_ ? link_->newest() : std::string_view();
        const std::int64_t now = detail::monotonic();
        if (!frame.empty()) reader_.take(frame, now);
        return now;
    }

    const Values& read(std::int64_t now) noexcept {
        mailbox_->note_reading();
        has_read_ = true;
        const Values& values = reader_.read(now);
        mailbox_->note_ramp(reader_.ramp());
        return values;
    }

    detail::Input linearised(Numbers jacobian, const Residual& residual, Numbers weights) const noexcept {
        const Numbers at = residual.at.value_or(reader_.shown().values);
        return detail::Input::linearised(jacobian, residual.rows, at, weights);
    }

    bool is_alive() noexcept { return !reader_.is_stale(receive()) && link_; }

    Basis basis_for(const std::optional<Basis>& at) const noexcept {
        return at ? *at : mailbox_->has_reading() ? reader_.shown().basis : reader_.basis();
    }

    bool has_news() const noexcept { return mailbox_->has_mail() || origin_.is_forked(); }

    void read_mail() noexcept {
        if (!has_news()) return;
        if (origin_.is_forked()) return lose_link(Reason::forked);
        count_refusals();  // while the old link still exists
        const detail::Mail& mail = mailbox_->collect();
        if (!mail.link) return lose_link(mail.refusal);
        if (mail.serial != link_serial_) counted_ = 0;
        link_ = mail.link.get();
        link_serial_ = mail.serial;
        layout_map_ = mail.layout_map.get();
        reader_.follow(*layout_map_, mail.trip);
    }

    void lose_link(Reason why) noexcept {
        link_ = nullptr;
        reader_.lose_link();
        if (why != Reason::none) last_refusal_ = why;
    }

    void count_refusals() noexcept {
        if (!link_) return;
        const auto [count, reason] = link_->refusals();
        if (count == counted_) return;
        refused_ += count - counted_;
        counted_ = count;
        last_refusal_ = reason;
    }

    void refuse_here(Reason reason) noexcept {
        count_refusals();
        ++refused_;
        last_refusal_ = reason;
    }

    bool hand_over(const detail::Input& input, const Basis& basis) noexcept {
        if (!link_->may_send) {
            refuse_here(Reason::forbidden);
            return false;
        }
        const bool fits = input.fits(*layout_map_);
        const bool is_sent = put(input, fits, basis, 0);
        if (!fits && !is_sent) refuse_here(Reason::wrong_size);
        return fits && is_sent;
    }

    /// An input of the wrong size is sent without its numbers, so that the daemon refuses, counts and logs it.
    bool put(const detail::Input& input, bool fits, const Basis& basis, std::uint8_t flags) noexcept {
        const detail::Input& sent = fits ? input : detail::Input::gradient({}, no_loss);
        const detail::InputHeader header = sent.header(*layout_map_, ++sequence_, flags, basis);
        return link_->put(sent.bytes(*layout_map_), [&](detail::RingWriter& ring) {
            ring.append(&header, sizeof header);
            if (fits) sent.write_payload(*layout_map_, ring);
        });
    }

    const Values& ask(const detail::Input& input, const Basis& basis) {
        if (!link_->may_send) {
            refuse_here(Reason::forbidden);
            throw Refused("a monitor key may read set " + detail::in_quotes(name_) + ", but not feed it", "forbidden");
        }
        const bool fits = input.fits(*layout_map_);
        const auto send = [&] { return put(input, fits, basis, detail::wants_reply | detail::with_sections); };
        const std::string_view answer = link_->ask(send, sequence_, timeout_);
        if (answer.empty()) throw Unavailable("the daemon did not answer a step on set " + detail::in_quotes(name_));
        if (!fits) throw Invalid("set " + detail::in_quotes(name_) + " " + input.misfit(*layout_map_), "wrong_size");
        if (const auto code = detail::output_header(answer.data()).reason) fail(detail::reason_from_code(code));
        const std::int64_t now = detail::monotonic();
        reader_.take(answer, now);
        return read(now);
    }

    [[noreturn]] void fail(Reason reason) {
        if (reason == Reason::stale || reason == Reason::outdated || reason == Reason::settling ||
            reason == Reason::unknown_set) {
            // Forget the old reading. A caller that reads only through `step` would otherwise be refused for ever.
            mailbox_->forget_reading();
        }
        const std::string word = adaptd::name(reason);
        throw Refused("set " + detail::in_quotes(name_) + " refused the input (" + word + "): " + explanation(reason),
                      word);
    }

    void await_link() {
        origin_.require_same_process();
        const std::int64_t deadline = receive() + timeout_;
        while (!link_) {
            const std::string why = problem();
            if (last_refusal_ == Reason::layout_changed && !why.empty()) throw Refused(why, "layout_changed");
            if (detail::monotonic() > deadline) {
                throw Unavailable("set " + detail::in_quotes(name_) +
                                  " cannot be reached: " + (why.empty() ? "no daemon" : why));
            }
            mailbox_->await_mail(detail::longest_nap);
            receive();
        }
    }

    std::shared_ptr<const detail::Layout> layout_;
    detail::Origin origin_;
    detail::Reader reader_;
    std::int64_t timeout_;
    detail::Link* link_ = nullptr;  // this and the map belong to the mail last collected
    const detail::LayoutMap* layout_map_ = nullptr;
    std::uint64_t link_serial_ = 0;
    std::uint32_t sequence_ = 0;
    std::uint64_t refused_ = 0;
    std::uint64_t counted_ = 0;  // of the present link's refusals
    Reason last_refusal_ = Reason::none;
    bool has_read_ = false;
};

}  // namespace adaptd
