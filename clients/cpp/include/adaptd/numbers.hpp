// Views of numbers that someone else owns. None of them allocates.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <optional>
#include <type_traits>

namespace adaptd {

/// One parameter's elements, flat and in row-major order.
class View {
public:
    View(const double* data, std::size_t size) noexcept : data_(data), size_(size) {}
    const double* data() const noexcept { return data_; }
    std::size_t size() const noexcept { return size_; }
    bool empty() const noexcept { return !size_; }
    const double* begin() const noexcept { return data_; }
    const double* end() const noexcept { return data_ + size_; }
    double operator[](std::size_t index) const noexcept { return data_[index]; }

private:
    const double* data_;
    std::size_t size_;
};

namespace detail {

template <class T, class = void>
inline constexpr bool is_eigen = false;

template <class T>
inline constexpr bool is_eigen<T, std::void_t<decltype(T::InnerStrideAtCompileTime)>> = true;

/// Eigen's types have data() and size() even where their elements lie by column, or with gaps.
template <class Container>
std::size_t readable_size(const Container& all) noexcept {
    if constexpr (is_eigen<Container>) {
        constexpr bool is_vector = Container::IsVectorAtCompileTime;
        static_assert(Container::InnerStrideAtCompileTime == 1 && (is_vector || Container::IsRowMajor),
                      "adaptd reads numbers row by row, without gaps: pass an Eigen vector or a RowMajor matrix");
        if (!is_vector && all.rows() > 1 && all.outerStride() != all.cols()) return 0;  // refused as wrong_size
    }
    return static_cast<std::size_t>(std::size(all));
}

}  // namespace detail

/// An argument: one number, `{1.0, 2.0}`, `{pointer, count}`, or any contiguous container of double or float.
class Numbers {
public:
    Numbers() noexcept = default;
    Numbers(const double& one) noexcept : Numbers(&one, 1) {}
    Numbers(const double* data, std::size_t size) noexcept : doubles_(data), size_(size) {}
    Numbers(const float* data, std::size_t size) noexcept : floats_(data), size_(size) {}
    Numbers(const std::initializer_list<double>& list) noexcept : Numbers(list.begin(), list.size()) {}

    template <class Container, class = decltype(std::data(std::declval<const Container&>()))>
    Numbers(const Container& all) noexcept : Numbers(std::data(all), detail::readable_size(all)) {}

    std::size_t size() const noexcept { return size_; }
    double operator[](std::size_t index) const noexcept {
        return floats_ ? static_cast<double>(floats_[index]) : doubles_[index];
    }

    /// The numbers themselves if they are of type `Real`, or else null.
    template <class Real>
    const Real* as() const noexcept {
        if constexpr (std::is_same_v<Real, float>) {
            return floats_;
        } else {
            return doubles_;
        }
    }

private:
    const double* doubles_ = nullptr;
    const float* floats_ = nullptr;
    std::size_t size_ = 0;
};

/// Stands in for an observation's target. See `residual`.
class Residual {
public:
    Numbers rows;
    std::optional<Numbers> at;

private:
    struct Tag {};  // or a target such as `{1.0, 2.0}` could be read as one of these
    Residual(Tag, Numbers its_rows, std::optional<Numbers> its_at) noexcept : rows(its_rows), at(its_at) {}
    friend Residual residual(Numbers) noexcept;
    friend Residual residual(Numbers, Numbers) noexcept;
};

/// Measured minus predicted, for each row of a Jacobian, at the values last read.
inline Residual residual(Numbers rows) noexcept { return {Residual::Tag(), rows, std::nullopt}; }

/// The same at other values, such as an earlier reading's `values`.
inline Residual residual(Numbers rows, Numbers at) noexcept { return {Residual::Tag(), rows, at}; }

}  // namespace adaptd
