// cpp_client ENDPOINT SET default|zeromq step|paced COUNT
// Times COUNT of the C++ client's calls, after a warm-up of COUNT / 10:
//   step   round trips, back to back
//   paced  latest plus push, halfway through each millisecond. The loss is the time, in units of 1e15 ns.
// It prints JSON: "sent", the gradients in all, and "ns", each timed call's nanoseconds with one reading of the clock.

#include <adaptd/adaptd.hpp>
#include <cstdio>
#include <string>
#include <vector>

#include "pacing.hpp"

namespace {

constexpr double loss_per_ns = 1e-15, usual_loss = 1.0;
constexpr int same_sign_calls = 128;  // the screen would hold back a quicker alternation as noise

}  // namespace

int main(int count, char** words) try {
    const std::vector<std::string> arguments(words + 1, words + count);
    if (count != 6) throw adaptd::Invalid("usage: cpp_client ENDPOINT SET default|zeromq step|paced COUNT");
    adaptd::Options options;
    if (arguments[2] == "zeromq") options.shared_memory = false;
    adaptd::OpenedSet set = adaptd::connect(arguments[0], options).open(arguments[1]);
    const bool is_paced = arguments[3] == "paced";
    const int calls = std::stoi(arguments[4]), warm_up = calls / 10;

    // A run starts towards 0, so that the values stay away from their bounds.
    std::vector<double> gradient(set.size(), set.latest().values[0] > 0 ? 1.5 : -1.5);
    std::vector<std::int64_t> times(calls);
    [[maybe_unused]] volatile double first_value = 0;
    for (int call = -warm_up; call < calls; ++call) {
        if (call > 0 && call % same_sign_calls == 0) {
            for (double& element : gradient) element = -element;
        }
        if (is_paced) sleep_until_half_period();
        const std::int64_t start = now_ns();
        if (is_paced) {
            first_value = set.latest().values[0];
            if (!set.push(gradient, static_cast<double>(start) * loss_per_ns)) throw adaptd::Error("a push was lost");
        } else {
            first_value = set.step(gradient, usual_loss).values[0];
        }
        if (call >= 0) times[call] = now_ns() - start;
    }
    set.step(gradient, usual_loss);  // so that no push is still queued at the exit

    std::printf(R"({"sent": %d, "ns": [)", warm_up + calls + 1);
    for (int call = 0; call < calls; ++call) std::printf(call ? ", %ld" : "%ld", times[call]);
    std::puts("]}");
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
