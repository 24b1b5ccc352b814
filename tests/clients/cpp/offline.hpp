// The driver's calls that need no daemon: frames out, and frames in on a made-up clock.
#pragma once

#include <adaptd/adaptd.hpp>
#include <csignal>

namespace offline {

using namespace adaptd;
using namespace adaptd::detail;

inline Data shown(const Values& p) {
    return Table{{"values", p.values},
                 {"version", p.version},
                 {"candidate", p.candidate().values},
                 {"candidate_version", p.candidate().version},
                 {"age", p.age},
                 {"stale", p.stale},
                 {"mode", name(p.mode)},
                 {"since_step", p.since_step},
                 {"basis", List{p.basis.set_id, p.basis.version, p.basis.stamp}}};
}

inline double loss_of(const Data& call) {
    const Data* loss = call.find("loss");
    return loss && !loss->is_nothing() ? loss->number() : no_loss;
}

/// The bytes of an input frame, in hexadecimal.
inline Data encode(const Data& call) {
    struct {
        std::string hex;
        void append(const void* data, std::size_t length) {
            for (const char byte : std::string_view(static_cast<const char*>(data), length)) {
                hex += {"0123456789abcdef"[byte >> 4 & 15], "0123456789abcdef"[byte & 15]};
            }
        }
    } out;
    const Description set(call["description"]);
    Layout layout = set.layout;
    const LayoutMap layout_map(set, layout);
    const auto vectors = call["vectors"].numbers(), targets = call["targets"].numbers();
    const auto weights = call["weights"].numbers();
    const Input input =
        targets.empty() ? Input::gradient(vectors, loss_of(call)) : Input::observation(vectors, targets, weights);
    const Basis basis{set.set_id, call["version"].integer(), call["stamp"].integer()};
    const auto sequence = static_cast<std::uint32_t>(call["sequence"].integer());
    const InputHeader header = input.header(layout_map, sequence, call["wants_reply"].flag() ? wants_reply : 0, basis);
    out.append(&header, sizeof header);
    input.write_payload(layout_map, out);
    return Table{{"hex", out.hex}, {"bytes", input.bytes(layout_map)}};
}

inline Data decode(const Data& call) {
    const OutputHeader header = output_header(call["frame"].text().data());
    return Table{{"magic", header.prefix.magic},
                 {"protocol", header.prefix.protocol},
                 {"kind", static_cast<int>(header.prefix.kind)},
                 {"flags", header.prefix.flags},
                 {"set_id", header.prefix.set_id},
                 {"sequence", header.sequence},
                 {"mode", header.mode},
                 {"reason", header.reason},
                 {"version", header.version},
                 {"stamp", header.stamp},
                 {"stepped_at", header.stepped_at},
                 {"jumped_at", header.jumped_at},
                 {"jumped", header.jumped},
                 {"period", header.period}};
}

/// Gives a reader a list of events that starts with a description, and returns each reading.
inline Data replay(const Data& call) {
    const List& events = call["events"].list();
    Layout layout;
    std::vector<double> fallback;
    for (const auto& [name, value] : call["fallback"].table()) {
        layout.add(name, {value.list().size()}, "");
        for (const double number : value.numbers()) fallback.push_back(number);
    }
    if (fallback.empty()) layout = Description(events[0]["description"]).layout;
    Reader reader(std::make_shared<Layout>(layout), fallback, events[0]["now"].integer());
    std::optional<LayoutMap> layout_map;
    List readings;
    for (const Data& event : events) {
        const std::int64_t now = event["now"].integer();
        if (const Data* description = event.find("description")) {
            layout_map = LayoutMap(Description(*description), layout);
            const List& trip = event["trip"].list();
            reader.follow(*layout_map, {trip[0].integer(), trip[1].integer(), trip[2].integer()});
        } else if (const Data* frame = event.find("frame")) {
            reader.take(frame->text(), now);
        } else {
            readings.push_back(shown(reader.read(now)));
        }
    }
    return readings;
}

/// What a double buffer's reader gets when both buffers are written in the middle of its copy. Frame n is full of n.
/// The copy runs into a protected page, and the fault's handler does the writing.
inline Data overtaken_copy(const Data& call) {
    static const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
    static const Geometry geometry(page / 4 - sizeof(OutputHeader) / 8, 8, 0);
    static const Mapping buffers(2 * geometry.buffer_bytes), copy(2 * page);
    static DoubleBufferWords words;
    static const DoubleBuffer frames(words, buffers.get(), geometry, false);
    static std::vector<Word> frame(geometry.frame_bytes / sizeof(Word));
    static const auto write = [](Word number) {
        std::fill(frame.begin(), frame.end(), number);
        frames.write(reinterpret_cast<const char*>(frame.data()), geometry.frame_bytes);
    };
    write(1);
    ::mprotect(copy.get() + page, page, PROT_NONE);
    std::signal(SIGSEGV, [](int) {
        write(2), write(3);
        ::mprotect(copy.get() + page, page, PROT_READ | PROT_WRITE);
    });
    Word seen = 0, *const copied = reinterpret_cast<Word*>(copy.get());
    DoubleBuffer(words, buffers.get(), geometry, call["is_shared"].flag()).read(seen, copied);
    std::signal(SIGSEGV, SIG_DFL);
    return List{seen, copied[0], copied[frame.size() - 1]};
}

inline Data sizes(const Data& call) {
    const auto size = static_cast<std::size_t>(call["size"].integer());
    const auto itemsize = static_cast<std::size_t>(call["itemsize"].integer());
    const Geometry shape(size, itemsize, static_cast<std::size_t>(call["max_frame_bytes"].integer()));
    return List{shape.frame_bytes, shape.buffer_bytes, shape.ring_offset, shape.ring_bytes,
                max_input_bytes(size, itemsize)};
}

inline Data wording(const Data& call) {
    const Reason reason = reason_from_code(static_cast<std::uint64_t>(call["code"].integer()));
    return List{name(reason), explanation(reason)};
}

inline Data addresses(const Data& call) {
    const Endpoint endpoint(call["endpoint"].text());
    List all;
    for (int port = 0; port <= static_cast<int>(Port::large_out); ++port) all.push_back(endpoint.address(Port(port)));
    return all;
}

}  // namespace offline
