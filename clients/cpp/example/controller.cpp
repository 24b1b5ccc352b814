// A 1 kHz controller that learns a simulated joint's payload and friction, through a tool change and an
// emergency stop. The loop's thread only calls latest and push; the main thread gives the commands.
//
//   adaptd serve clients/cpp/example/joint.toml
//   controller

#include <adaptd/adaptd.hpp>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <thread>

using namespace std::chrono_literals;

constexpr double dt = 0.001;                                  // s
constexpr double gravity = 9.81, reach = 0.5, inertia = 0.3;  // m/s², m, kg m² without a payload
constexpr double true_friction = 0.8;                         // N m s
constexpr double kp = 100, kd = 20;                           // 1/s², 1/s
constexpr double swing = 0.3, frequency = 10;                 // rad, rad/s

/// What the two threads tell each other.
struct Cell {
    std::atomic<double> true_payload{1.0};
    std::atomic<bool> is_stopped{false}, is_running{true};
    std::atomic<long> ticks{0};
};

/// Stands in for the hardware.
struct Joint {
    double angle = 0, speed = 0, acceleration = 0;

    void advance(double torque, double payload) {
        const double load = payload * gravity * reach * std::cos(angle) + true_friction * speed;
        acceleration = (torque - load) / (inertia + payload * reach * reach);
        speed += acceleration * dt;
        angle += speed * dt;
    }
};

/// The torque that one kilogram of payload needs.
double torque_per_kg(double angle, double acceleration) {
    return reach * reach * acceleration + gravity * reach * std::cos(angle);
}

void control(adaptd::OpenedSet& set, Cell& cell, const adaptd::Param& payload, const adaptd::Param& friction) {
    Joint joint;
    double phase = 0;
    for (auto deadline = std::chrono::steady_clock::now(); cell.is_running; ++cell.ticks) {
        // Absolute deadlines; a missed one is skipped, not made up in a burst.
        while (deadline <= std::chrono::steady_clock::now()) deadline += 1ms;
        std::this_thread::sleep_until(deadline);

        const adaptd::Values& p = set.latest();
        if (cell.is_stopped) {
            joint.speed = 0;  // the brake carries the load, so the motor's torque says nothing about it
            continue;
        }
        phase += frequency * dt;
        const double wanted = -swing * frequency * frequency * std::sin(phase) +
                              kd * (swing * frequency * std::cos(phase) - joint.speed) +
                              kp * (swing * std::sin(phase) - joint.angle);
        const Joint before = joint;
        const auto model = [&](double acceleration) {
            return inertia * acceleration + p[payload][0] * torque_per_kg(before.angle, acceleration) +
                   p[friction][0] * before.speed;
        };
        const double torque = model(wanted);
        joint.advance(torque, cell.true_payload);

        // The loss is half the squared error of the torque that the model predicts for the measured motion.
        const double error = model(joint.acceleration) - torque;
        std::array<double, 2> gradient;
        gradient[payload.offset] = error * torque_per_kg(before.angle, joint.acceleration);
        gradient[friction.offset] = error * before.speed;
        set.push(gradient, error * error / 2);
    }
}

void run_for(const Cell& cell, long ticks) {
    for (const long end = cell.ticks + ticks; cell.ticks < end;) std::this_thread::sleep_for(10ms);
}

void report(const adaptd::Managing& set, const char* event) {
    const adaptd::Data status = set.status();
    std::printf("%-16s payload %.2f kg, friction %.2f, %s\n", event, status["params"]["payload_kg"]["value"].number(),
                status["params"]["friction"]["value"].number(), status["mode"].text().c_str());
}

void supervise(const adaptd::Managing& set, Cell& cell) {
    report(set, "start:");
    run_for(cell, 1500);
    report(set, "learned:");

    // The joint stands still while the tool changes. Its label says 2.8 kg, which is a good place to learn from.
    cell.is_stopped = true;
    run_for(cell, 20);
    cell.true_payload = 3.0;
    set.assign({{"payload_kg", 2.8}}, adaptd::Move::immediate);
    report(set, "tool change:");
    cell.is_stopped = false;
    run_for(cell, 1000);
    report(set, "learned:");

    // The loop reacts by itself, within a tick. The freeze then holds the values against every other sender.
    cell.is_stopped = true;
    set.freeze();
    run_for(cell, 200);
    report(set, "emergency stop:");
    set.resume();
    cell.is_stopped = false;
    run_for(cell, 300);
    report(set, "resumed:");
}

int main() try {
    adaptd::OpenedSet set = adaptd::connect().open("joint");
    if (set.size() != 2) throw adaptd::Invalid("set \"joint\" is not the one of joint.toml");
    const adaptd::Param payload = set.param("payload_kg"), friction = set.param("friction");

    Cell cell;
    std::thread loop([&] { control(set, cell, payload, friction); });
    std::exception_ptr failure;
    try {
        supervise(set, cell);
    } catch (const adaptd::Error&) {
        failure = std::current_exception();
    }
    cell.is_running = false;
    loop.join();
    if (failure) std::rethrow_exception(failure);
} catch (const adaptd::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
