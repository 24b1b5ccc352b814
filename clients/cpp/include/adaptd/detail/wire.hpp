// msgpack as adaptd uses it, with one extension type for arrays of floats.
#pragma once

#ifndef MSGPACK_NO_BOOST
#define MSGPACK_NO_BOOST
#endif
#include <cstring>
#include <msgpack/pack.hpp>
#include <msgpack/sbuffer.hpp>
#include <msgpack/unpack.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "adaptd/data.hpp"

namespace adaptd::detail {

inline constexpr std::int8_t array_extension = 1;
inline constexpr std::size_t longest_plain_array = 4096;
inline constexpr std::size_t max_message_bytes = 1 << 28;

/// The shape follows as 64-bit numbers, then the floats.
struct ArrayHeader {
    std::uint32_t itemsize, dimensions;
};

using Packer = msgpack::packer<msgpack::sbuffer>;

inline std::uint32_t packable(std::size_t length) {
    if (length > max_message_bytes) throw Invalid("the request is past the limit of 256 MiB");
    return static_cast<std::uint32_t>(length);
}

inline void pack_text(Packer& packer, const std::string& text) {
    packer.pack_str(packable(text.size())).pack_str_body(text.data(), packable(text.size()));
}

inline void pack_numbers(Packer& packer, const std::vector<double>& numbers) {
    if (numbers.size() <= longest_plain_array) {
        packer.pack_array(packable(numbers.size()));
        for (const double number : numbers) packer.pack_double(number);
        return;
    }
    const ArrayHeader header{sizeof(double), 1};
    const std::uint64_t count = numbers.size();
    const std::uint32_t bytes = packable(count * sizeof(double));
    packer.pack_ext(sizeof header + sizeof count + bytes, array_extension);
    packer.pack_ext_body(reinterpret_cast<const char*>(&header), sizeof header);
    packer.pack_ext_body(reinterpret_cast<const char*>(&count), sizeof count);
    packer.pack_ext_body(reinterpret_cast<const char*>(numbers.data()), bytes);
}

inline void pack_into(Packer& packer, const Data& data) {
    switch (data.type()) {
        case Data::Type::nothing: packer.pack_nil(); break;
        case Data::Type::flag: data.flag() ? packer.pack_true() : packer.pack_false(); break;
        case Data::Type::integer: packer.pack_int64(data.integer()); break;
        case Data::Type::number: packer.pack_double(data.number()); break;
        case Data::Type::text: pack_text(packer, data.text()); break;
        case Data::Type::array: pack_numbers(packer, data.numbers()); break;
        case Data::Type::list:
            packer.pack_array(packable(data.list().size()));
            for (const Data& item : data.list()) pack_into(packer, item);
            break;
        case Data::Type::table:
            packer.pack_map(packable(data.table().size()));
            for (const Entry& entry : data.table()) {
                pack_text(packer, entry.key);
                pack_into(packer, entry.value);
            }
    }
}

inline std::string pack(const Data& data) {
    msgpack::sbuffer buffer;
    Packer packer(buffer);
    pack_into(packer, data);
    return {buffer.data(), packable(buffer.size())};
}

template <class Real>
std::vector<double> widened(std::string_view bytes) {
    std::vector<double> numbers(bytes.size() / sizeof(Real));
    for (std::size_t at = 0; at < numbers.size(); ++at) {
        Real number;
        std::memcpy(&number, bytes.data() + at * sizeof number, sizeof number);
        numbers[at] = static_cast<double>(number);
    }
    return numbers;
}

inline std::vector<double> unpack_numbers(const msgpack::object_ext& extension) {
    ArrayHeader header{};
    if (extension.size >= sizeof header) std::memcpy(&header, extension.data(), sizeof header);
    if (extension.type() != array_extension || (header.itemsize != 4 && header.itemsize != 8)) {
        throw std::invalid_argument("an extension is not an array of floats");
    }
    const std::string_view all(extension.data(), extension.size);
    const std::string_view floats = all.substr(sizeof header + sizeof(std::uint64_t) * header.dimensions);
    return header.itemsize == 4 ? widened<float>(floats) : widened<double>(floats);
}

/// Binary becomes text.
inline Data as_data(const msgpack::object& object) {
    const auto& via = object.via;
    switch (object.type) {
        case msgpack::type::BOOLEAN: return via.boolean;
        case msgpack::type::POSITIVE_INTEGER: return via.u64;
        case msgpack::type::NEGATIVE_INTEGER: return via.i64;
        case msgpack::type::FLOAT32:
        case msgpack::type::FLOAT64: return via.f64;
        case msgpack::type::STR: return std::string(via.str.ptr, via.str.size);
        case msgpack::type::BIN: return std::string(via.bin.ptr, via.bin.size);
        case msgpack::type::EXT: return unpack_numbers(via.ext);
        case msgpack::type::ARRAY: {
            List list;
            for (std::size_t at = 0; at < via.array.size; ++at) list.push_back(as_data(via.array.ptr[at]));
            return list;
        }
        case msgpack::type::MAP: {
            Table table;
            for (std::size_t at = 0; at < via.map.size; ++at) {
                table.emplace_back(as_data(via.map.ptr[at].key).text(), as_data(via.map.ptr[at].val));
            }
            return table;
        }
        default: return nullptr;
    }
}

inline Data unpack(std::string_view bytes) {
    const std::size_t most = bytes.size(), depth = 64;
    try {
        const msgpack::unpack_limit limit(most, most, most, most, most, depth);
        return as_data(msgpack::unpack(bytes.data(), bytes.size(), nullptr, nullptr, limit).get());
    } catch (const std::exception& error) {
        throw Refused(std::string("the reply is not valid msgpack: ") + error.what(), "malformed");
    }
}

}  // namespace adaptd::detail
