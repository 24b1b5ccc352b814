// How a set that a program has opened maps onto the daemon's present one.
//
// An opened set keeps the order that it was opened with, whatever a restarted daemon declares. So a flat vector
// never changes its meaning under a running controller.
#pragma once

#include <algorithm>
#include <limits>
#include <numeric>
#include <string>
#include <unordered_map>
#include <vector>

#include "adaptd/data.hpp"
#include "adaptd/detail/frames.hpp"
#include "adaptd/values.hpp"

namespace adaptd::detail {

/// The daemon's reply to `open`.
struct Description {
    explicit Description(const Data& reply)
        : name(reply["set"].text()),
          set_id(reply["set_id"].integer()),
          revision(reply["revision"].integer()),
          generation(reply["generation"].integer()),
          stamp(reply["stamp"].integer()),
          itemsize(reply["dtype"].text() == "float32" ? sizeof(float) : sizeof(double)),
          is_large(reply["large"].flag()),
          may_send(reply["may_send"].flag()) {
        for (const Data& param : reply["params"].list()) {
            std::vector<std::size_t> shape;
            for (const Data& length : param["shape"].list())
                shape.push_back(static_cast<std::size_t>(length.integer()));
            layout.add(param["name"].text(), shape, param["unit"].is_nothing() ? "" : param["unit"].text());
            const std::size_t size = layout.params.back().size;
            const bool is_limited = reply["clock"].text() == "wall" && !param["max_rate"].is_nothing();
            max_rates.push_back(is_limited ? param["max_rate"].numbers() : std::vector<double>());
            const std::size_t rates = max_rates.back().size();
            if (!size || size > max_elements || layout.size > max_elements || (rates > 1 && rates != size)) {
                throw Refused("the daemon's description of set " + in_quotes(name) + " makes no sense", "malformed");
            }
        }
    }

    std::string name;
    std::int64_t set_id, revision, generation, stamp;
    std::size_t itemsize;
    bool is_large, may_send;
    Layout layout;
    std::vector<std::vector<double>> max_rates;  // for each parameter: none, one, or one an element
};

struct Arrangement {
    static constexpr std::uint32_t nowhere = std::numeric_limits<std::uint32_t>::max();

    Arrangement() = default;

    /// Throws unless the daemon's set has all that `opened` has. Shapes and units that `opened` lacks are filled in.
    Arrangement(const Description& set, Layout& opened)
        : set_id(set.set_id), size(set.layout.size), opened_size(opened.size), itemsize(set.itemsize) {
        std::unordered_map<std::string_view, std::size_t> indices;
        for (const Param& param : set.layout.params) indices.emplace(param.name, indices.size());
        Layout matched;
        bool is_same = size == opened_size;
        places.resize(opened_size);
        for (const Param& wanted : opened.params) {
            const auto found = indices.find(wanted.name);
            if (found == indices.end()) throw misfit(set, "there is no parameter " + in_quotes(wanted.name));
            const Param& offered = set.layout.params[found->second];
            check(set, offered, wanted, opened.has_shapes);
            matched.add(wanted.name, offered.shape, wanted.unit.empty() ? offered.unit : wanted.unit);
            is_same = is_same && offered.offset == wanted.offset;
            std::iota(&places[wanted.offset], &places[wanted.offset] + wanted.size, offered.offset);
            limit(wanted, set.max_rates[found->second], found->second);
        }
        opened = std::move(matched);
        if (is_same) places = std::vector<std::uint32_t>();
        sources.assign(is_same ? 0 : size, nowhere);
        for (std::uint32_t index = 0; index < places.size(); ++index) sources[places[index]] = index;
    }

    std::int64_t set_id = 0;
    std::size_t size = 0, opened_size = 0, itemsize = 0;
    // Both are empty in the usual case that the two orders agree.
    std::vector<std::uint32_t> places;   // where each opened element lies in the daemon's vector
    std::vector<std::uint32_t> sources;  // the other way round, or `nowhere` for one that the set has gained
    std::vector<double> max_rate;        // of each opened element; empty if none is limited
    std::vector<std::uint8_t> jump_bits;  // likewise: its parameter's bit in a frame's `jumped`

private:
    static Refused misfit(const Description& set, const std::string& what) {
        return Refused("set " + in_quotes(set.name) + " no longer fits this program: " + what + "; open it again",
                       "layout_changed");
    }

    static std::string shown(const std::vector<std::size_t>& shape) {
        std::string text;
        for (const std::size_t length : shape) text += (text.empty() ? "" : ", ") + std::to_string(length);
        return "[" + text + "]";
    }

    static void check(const Description& set, const Param& offered, const Param& wanted, bool has_shapes) {
        const std::string name = in_quotes(wanted.name);
        if (has_shapes ? offered.shape != wanted.shape : offered.size != wanted.size) {
            throw misfit(set, name + " has shape " + shown(offered.shape) + ", not " + shown(wanted.shape));
        }
        if (!offered.unit.empty() && !wanted.unit.empty() && offered.unit != wanted.unit) {
            throw misfit(set, name + " is in " + in_quotes(offered.unit) + ", not " + in_quotes(wanted.unit));
        }
    }

    void limit(const Param& param, const std::vector<double>& rates, std::size_t daemons_index) {
        if (rates.empty()) return;
        max_rate.resize(opened_size, std::numeric_limits<double>::infinity());
        jump_bits.resize(opened_size);
        std::fill_n(&jump_bits[param.offset], param.size, static_cast<std::uint8_t>(std::min(daemons_index, last_jump_bit)));
        for (std::size_t index = 0; index < param.size; ++index) {
            max_rate[param.offset + index] = rates[rates.size() > 1 ? index : 0];
        }
    }
};

}  // namespace adaptd::detail
