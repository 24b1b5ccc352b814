// The exceptions that the client throws, and the reasons for which input is refused.
#pragma once

#include <cstdint>
#include <iterator>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace adaptd {

/// The base of them all. The message names the place, the fault and the way out.
class Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// An input or a request was turned down and changed nothing. `reason()` is one word to branch on.
class Refused : public Error {
public:
    explicit Refused(const std::string& message, std::string reason = "invalid")
        : Error(message), reason_(std::move(reason)) {}
    const std::string& reason() const noexcept { return reason_; }

private:
    std::string reason_;
};

/// An argument is wrong, whichever side noticed.
class Invalid : public Refused {
public:
    using Refused::Refused;
};

/// The daemon did not answer in time.
class Unavailable : public Error {
public:
    using Error::Error;
};

enum class Reason : std::uint16_t {
    none,
    malformed,
    unknown_set,
    wrong_size,
    non_finite,
    too_large,
    stale,
    outdated,
    frozen,
    settling,
    no_loss,
    needs_observation,
    negative_weight,
    shadow,
    // The rest are the client's own, and appear in no frame.
    forbidden,
    layout_changed,
    key,
    nothing_read,
    protocol,
    forked,
    other,
};

namespace detail {

struct Wording {
    const char* word;
    const char* explanation;
};

inline constexpr Wording wordings[] = {
    {"none", "nothing was refused"},
    {"malformed", "it is not one whole frame of protocol 1"},
    {"unknown_set", "its set was deleted, or the daemon has restarted since"},
    {"wrong_size", "it does not have one number for each element of the set"},
    {"non_finite", "it holds a NaN or an infinity"},
    {"too_large", "it is large enough to overflow the optimizer's state"},
    {"stale", "it was computed from values older than max_age; read newer ones, or raise max_age"},
    {"outdated", "it was computed before an assign, restore, reset or restart; read the new values"},
    {"frozen", "the set is frozen; resume it to learn"},
    {"settling", "the output is still on its way to assigned values"},
    {"no_loss", "the set has a guard, which needs a finite loss with every gradient"},
    {"needs_observation", "nlms and rls learn from observe(), not from gradients"},
    {"negative_weight", "a weight is negative"},
    {"shadow", "a gradient belongs to the published values, not to a shadow set's candidate; use observe()"},
    {"forbidden", "a monitor key may read a set, but not feed it"},
    {"layout_changed", "the set no longer fits this program; open it again"},
    {"key", "the daemon does not accept this key"},
    {"nothing_read", "a residual needs the values that it is from; call latest() first, or pass them"},
    {"protocol", "the daemon speaks another protocol; use a client of its version"},
    {"forked", "this client belongs to the process that this one was forked from; connect again here"},
    {"other", "problem(), or the daemon's log, says why"},
};
static_assert(std::size(wordings) == static_cast<std::size_t>(Reason::other) + 1);

inline Reason reason_from_code(std::uint64_t code) noexcept {
    return code < static_cast<std::uint64_t>(Reason::forbidden) ? static_cast<Reason>(code) : Reason::other;
}

inline Reason reason_from_word(std::string_view word) noexcept {
    for (std::size_t code = 1; code < std::size(wordings); ++code) {
        if (word == wordings[code].word) return static_cast<Reason>(code);
    }
    return Reason::other;
}

/// A user's text for a message: in quotes, cut short, without control characters.
inline std::string in_quotes(std::string_view text) {
    std::string shown = "\"";
    for (const char letter : text.substr(0, 200)) {
        shown += static_cast<unsigned char>(letter) < 0x20 || letter == 0x7f ? '?' : letter;
    }
    return shown + '"';
}

}  // namespace detail

/// The word that `Refused::reason()` and the daemon's status use.
inline const char* name(Reason reason) noexcept { return detail::wordings[static_cast<int>(reason)].word; }

inline const char* explanation(Reason reason) noexcept {
    return detail::wordings[static_cast<int>(reason)].explanation;
}

}  // namespace adaptd
