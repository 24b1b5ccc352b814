// The real-time frames: one little-endian header, then raw floats. See docs/protocol.md.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void*) == 8,
              "adaptd's client needs a 64-bit little-endian machine");

namespace adaptd::detail {

inline constexpr std::uint32_t frame_magic = 0x54504441;  // "ADPT"
inline constexpr std::uint16_t frame_protocol = 1;
inline constexpr std::size_t max_elements = 1 << 24;

enum class Kind : std::uint8_t { gradient = 1, observation, values, refusal, expect_change };

inline constexpr std::uint8_t wants_reply = 1;
inline constexpr std::uint8_t weighted = 2;
inline constexpr std::uint8_t with_sections = 4;  // of an input or a topic

/// How every frame begins. A values frame's prefix is also the topic to subscribe to.
struct Prefix {
    std::uint32_t magic;
    std::uint16_t protocol;
    Kind kind;
    std::uint8_t flags;
    std::int64_t set_id;
};

struct InputHeader {
    Prefix prefix;
    std::uint32_t sequence;
    std::uint32_t rows;
    std::int64_t version;
    std::int64_t stamp;
    double loss;
};

struct OutputHeader {
    Prefix prefix;
    std::uint32_t sequence;
    std::uint16_t mode;
    std::uint16_t reason;
    std::int64_t version;
    std::int64_t stamp;
    std::int64_t stepped_at;
    std::int64_t jumped_at;
    std::int64_t period;
    std::int64_t jumped;  // bit i is parameter i
};

inline constexpr std::size_t last_jump_bit = 62;  // stands for all parameters from there on

enum class SectionKind : std::uint32_t { own_values = 1, candidate, trust, steps_clock };

inline constexpr std::size_t max_trust_elements = 513 * 64;  // the largest layer; no larger set has a std
inline constexpr std::uint8_t trusted_flag = 1, candidate_trusted_flag = 2;

/// What may follow the values in a values frame, each at a multiple of 8 bytes.
struct SectionHeader {
    SectionKind kind;
    std::uint32_t length;  // of the content, which follows
    std::int64_t stamp;
};

static_assert(sizeof(Prefix) == 16 && sizeof(InputHeader) == 48 && sizeof(OutputHeader) == 72);
static_assert(sizeof(SectionHeader) == 16);

constexpr std::size_t round_up(std::size_t count, std::size_t unit) { return (count + unit - 1) / unit * unit; }

/// Calls `visit` with the header and the content of each whole section after the values.
template <class Visit>
void for_each_section(std::string_view frame, std::size_t values_end, const Visit& visit) noexcept {
    SectionHeader section;
    for (std::size_t at = round_up(values_end, 8); at + sizeof section <= frame.size();) {
        std::memcpy(&section, frame.data() + at, sizeof section);
        at += sizeof section;
        if (section.length <= frame.size() - at) visit(section, frame.data() + at);
        at += round_up(section.length, 8);
    }
}

inline Prefix prefix(Kind kind, std::uint8_t flags, std::int64_t set_id) noexcept {
    return {frame_magic, frame_protocol, kind, flags, set_id};
}

inline OutputHeader output_header(const void* frame) noexcept {
    OutputHeader header;
    std::memcpy(&header, frame, sizeof header);
    return header;
}

/// The longest frame that a set takes: 1 MiB, or room for one weighted row of a set too big for that.
inline std::size_t max_input_bytes(std::size_t size, std::size_t itemsize) noexcept {
    return std::max<std::size_t>(1 << 20, sizeof(InputHeader) + (size + 2) * itemsize);
}

}  // namespace adaptd::detail
