// cpp_readings ENDPOINT OUTPUTS TICKS ROUNDS SET...
// The C++ half of benchmarks/speed/readings.py. The sets take turns of TICKS ticks, after one that warms the caches.
// It prints a JSON list for each tick: the set's name, and the nanoseconds of latest, std, trusted, candidate and
// expect_change, each with one reading of the clock. Only the set "features" uses the last four.

#include <adaptd/adaptd.hpp>
#include <cstdio>
#include <random>

#include "pacing.hpp"

int main(int count, char** words) try {
    if (count < 6) throw adaptd::Invalid("usage: cpp_readings ENDPOINT OUTPUTS TICKS ROUNDS SET...");
    const int outputs = std::stoi(words[2]), ticks = std::stoi(words[3]), rounds = std::stoi(words[4]);
    const std::vector<std::string> names(words + 5, words + count);
    adaptd::Client client = adaptd::connect(words[1]);
    std::vector<adaptd::OpenedSet> sets;
    for (const std::string& name : names) sets.push_back(client.open(name));

    std::mt19937 random;
    std::normal_distribution<double> normal;
    [[maybe_unused]] volatile double sink = 0;
    for (std::size_t turn = 0; turn < rounds * sets.size(); ++turn) {
        adaptd::OpenedSet& set = sets[turn % sets.size()];
        const std::string& name = names[turn % sets.size()];
        const adaptd::Param& param = set.param("x0");
        std::vector<double> targets(name == "nlms" ? 1 : outputs), regressor(set.size() / targets.size());
        for (int tick = -1; tick < ticks; ++tick) {
            std::int64_t took[5] = {};
            const auto time = [&](int index, const auto& call) {
                const std::int64_t start = now_ns();
                sink = call();
                took[index] = now_ns() - start;
            };
            const adaptd::Values* p = nullptr;
            sleep_until_half_period();
            now_ns();  // so that the clock's own cache misses do not count
            time(0, [&] { return (p = &set.latest())->values[0]; });
            if (name == "features") {
                time(1, [&] { return p->std(param)[0]; });
                time(2, [&] { return p->trusted(param); });
                time(3, [&] { return p->candidate().values[0]; });
                time(4, [&] { return set.expect_change(param); });
            }
            for (double& slope : regressor) slope = normal(random);
            for (std::size_t at = 0; at < targets.size(); ++at) targets[at] = regressor[at] + 0.1 * normal(random);
            if (!set.observe(regressor, targets)) throw adaptd::Error("an observation was lost");
            if (tick < 0) continue;
            std::printf(R"(["%s")", name.c_str());
            for (const std::int64_t nanoseconds : took) std::printf(", %ld", nanoseconds);
            std::puts("]");
        }
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
