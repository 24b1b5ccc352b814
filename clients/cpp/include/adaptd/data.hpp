// What requests and replies are made of. For use outside the control loop.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "adaptd/errors.hpp"

namespace adaptd {

class Data;
struct Entry;
using List = std::vector<Data>;
using Table = std::vector<Entry>;  // keeps its order, as a set's parameters must

/// Nothing, a flag, a number, a text, an array of numbers, a list or a table. Asking for another type throws.
class Data {
public:
    enum class Type { nothing, flag, integer, number, text, array, list, table };

    Data(std::nullptr_t = nullptr) noexcept;
    template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
    Data(Number number);
    Data(const char* text);
    Data(std::string text);
    Data(std::vector<double> array);
    Data(List list);
    Data(Table table);

    Type type() const noexcept { return type_; }
    bool is_nothing() const noexcept { return type_ == Type::nothing; }
    bool flag() const { return expect(Type::flag, "true or false").integer_ != 0; }
    std::int64_t integer() const { return expect(Type::integer, "a whole number").integer_; }
    double number() const { return type_ == Type::integer ? number_ : expect(Type::number, "a number").number_; }
    const std::string& text() const { return expect(Type::text, "a text").text_; }
    const List& list() const { return expect(Type::list, "a list").list_; }
    const Table& table() const { return expect(Type::table, "a table").table_; }

    /// A number, an array or nested lists of numbers, made flat.
    std::vector<double> numbers() const;
    /// A table's entry, or null.
    const Data* find(std::string_view key) const;
    const Data& operator[](std::string_view key) const;

private:
    const Data& expect(Type type, const char* what) const {
        if (type_ != type) throw Invalid(std::string("this data is not ") + what);
        return *this;
    }

    Type type_ = Type::nothing;
    std::int64_t integer_ = 0;
    double number_ = 0;
    std::string text_;
    std::vector<double> array_;
    List list_;
    Table table_;
};

struct Entry {
    Entry(std::string its_key, Data its_value) : key(std::move(its_key)), value(std::move(its_value)) {}
    std::string key;
    Data value;
};

inline Data::Data(std::nullptr_t) noexcept {}
inline Data::Data(const char* text) : type_(Type::text), text_(text) {}
inline Data::Data(std::string text) : type_(Type::text), text_(std::move(text)) {}
inline Data::Data(std::vector<double> array) : type_(Type::array), array_(std::move(array)) {}
inline Data::Data(List list) : type_(Type::list), list_(std::move(list)) {}
inline Data::Data(Table table) : type_(Type::table), table_(std::move(table)) {}

template <class Number, class>
Data::Data(Number number) : type_(Type::number), number_(static_cast<double>(number)) {
    if constexpr (std::is_integral_v<Number>) {
        type_ = std::is_same_v<Number, bool> ? Type::flag : Type::integer;
        integer_ = static_cast<std::int64_t>(number);
    }
}

inline std::vector<double> Data::numbers() const {
    if (type_ == Type::array) return array_;
    if (type_ != Type::list) return {number()};
    std::vector<double> flat;
    for (const Data& item : list_) {
        const std::vector<double> part = item.numbers();
        flat.insert(flat.end(), part.begin(), part.end());
    }
    return flat;
}

inline const Data* Data::find(std::string_view key) const {
    for (const Entry& entry : table()) {
        if (entry.key == key) return &entry.value;
    }
    return nullptr;
}

inline const Data& Data::operator[](std::string_view key) const {
    if (const Data* found = find(key)) return *found;
    throw Invalid("this table has no " + detail::in_quotes(key));
}

}  // namespace adaptd
