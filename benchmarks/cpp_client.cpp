// Times the C++ client's calls against a running daemon.
//
//   g++ -O2 -std=c++17 -I clients/cpp/include benchmarks/cpp_client.cpp -o cpp_client -lzmq -pthread
//   cpp_client ENDPOINT SET TRANSPORT MODE COUNT [KEY_FILE]
//
// TRANSPORT is zeromq or shared_memory. MODE is one of
//   step     COUNT round trips, back to back
//   push     COUNT gradients, back to back; a full queue is waited out, which only "seconds" includes
//   observe  the same with one row of an observation
//   latest   COUNT reads, back to back, most of which find nothing new
//   paced    latest plus push, timed together, once a millisecond on absolute deadlines
//
// After a warm-up of COUNT / 10 calls it prints one line of JSON:
//   ns        each call's nanoseconds, in order; each includes one reading of the clock
//   clock_ns  the median cost of that reading
//   seconds   the whole timed run; for push and observe, until the daemon has taken the last input
//   full      how often an input was not handed over (retried in push and observe, lost in paced)
//   refused   how many inputs the daemon refused, which should be 0

#include <adaptd/adaptd.hpp>
#include <algorithm>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

namespace {

using adaptd::detail::as_timespec;
using adaptd::detail::millisecond;
using adaptd::detail::monotonic;
using adaptd::detail::second;

class Timer {
public:
    Timer(adaptd::OpenedSet& set, std::string mode) : set_(set), mode_(std::move(mode)), input_(set.size()) {
        for (std::size_t at = 0; at < input_.size(); ++at) input_[at] = at % 2 ? 1e-3 : -1e-3;
    }

    std::vector<std::int64_t> run(std::size_t count) {
        std::vector<std::int64_t> times(count);
        full = 0;
        set_.latest();
        if (mode_ == "step") {
            for (auto& time : times) time = timed([&] { sink_ = set_.step(input_).values[0]; });
        } else if (mode_ == "latest") {
            for (auto& time : times) time = timed([&] { sink_ = set_.latest().values[0]; });
        } else if (mode_ == "push") {
            flood(times, [&] { return set_.push(input_); });
            set_.latest();
            set_.step(input_);
        } else if (mode_ == "observe") {
            flood(times, [&] { return set_.observe(input_, 0.5); });
            set_.fit(input_, 0.5);
        } else if (mode_ == "paced") {
            pace(times);
        } else {
            throw adaptd::Invalid("the mode must be step, push, observe, latest or paced");
        }
        return times;
    }

    template <class Call>
    static std::int64_t timed(const Call& call) {
        const std::int64_t start = monotonic();
        call();
        return monotonic() - start;
    }

    std::size_t full = 0;

private:
    template <class Send>
    void flood(std::vector<std::int64_t>& times, const Send& send) {
        for (std::size_t call = 0; call < times.size(); ++call) {
            if (call % 1024 == 0) set_.latest();  // or the gradients would pass max_age
            bool is_sent = false;
            while (times[call] = timed([&] { is_sent = send(); }), !is_sent) {
                ++full;
                std::this_thread::sleep_for(std::chrono::microseconds(50));
                if (set_.latest().age > 10 || set_.refused()) throw adaptd::Error("the daemon takes no input");
            }
        }
    }

    void pace(std::vector<std::int64_t>& times) {
        const std::int64_t start = monotonic();
        for (auto& time : times) {
            const timespec deadline = as_timespec(start + ((monotonic() - start) / millisecond + 1) * millisecond);
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, nullptr);
            time = timed([&] {
                sink_ = set_.latest().values[0];
                full += !set_.push(input_);
            });
        }
    }

    adaptd::OpenedSet& set_;
    std::string mode_;
    std::vector<double> input_;
    volatile double sink_ = 0;
};

std::int64_t clock_cost() {
    std::vector<std::int64_t> times(1001);
    for (auto& time : times) time = Timer::timed([] {});
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
}

}  // namespace

int main(int count, char** words) try {
    const std::vector<std::string> arguments(words + 1, words + count);
    if (count < 6 || count > 7 || (arguments[2] != "zeromq" && arguments[2] != "shared_memory")) {
        throw adaptd::Invalid("usage: cpp_client ENDPOINT SET zeromq|shared_memory MODE COUNT [KEY_FILE]");
    }
    adaptd::Options options;
    options.shared_memory = arguments[2] == "shared_memory";
    options.key = count == 7 ? arguments[5] : "";
    adaptd::OpenedSet set = adaptd::connect(arguments[0], options).open(arguments[1]);
    const std::size_t calls = std::stoul(arguments[4]);

    Timer timer(set, arguments[3]);
    timer.run(calls / 10);
    std::vector<std::int64_t> times;
    const std::int64_t elapsed = Timer::timed([&] { times = timer.run(calls); });

    std::printf(R"({"seconds": %.9f, "full": %zu, "refused": %lu, "clock_ns": %ld, "ns": [)",
                static_cast<double>(elapsed) / second, timer.full, set.refused(), clock_cost());
    for (std::size_t call = 0; call < times.size(); ++call) std::printf(call ? ", %ld" : "%ld", times[call]);
    std::puts("]}");
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
