// The clock of the C++ benchmarks.
#pragma once

#include <cstdint>
#include <ctime>

inline constexpr std::int64_t period_ns = 1'000'000, second_ns = 1'000'000'000;

inline std::int64_t now_ns() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * second_ns + time.tv_nsec;
}

inline void sleep_until_half_period() {
    const std::int64_t deadline = (now_ns() + period_ns / 2) / period_ns * period_ns + period_ns / 2;
    const timespec alarm{deadline / second_ns, deadline % second_ns};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &alarm, nullptr);
}
