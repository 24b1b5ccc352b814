// Makes the client's calls for the tests. Calls and answers are msgpack tables, each after its length.

#include <sys/wait.h>

#include <adaptd/adaptd.hpp>
#include <cstdio>

#include "offline.hpp"
#include "watch.hpp"

namespace {

using namespace adaptd;
using offline::loss_of;
using offline::shown;

/// A watched control loop on a set whose elements all stay equal, so that a torn reading shows.
class Loop {
public:
    Loop(OpenedSet& set, bool misbehaves)
        : ones_(set.size(), 1e-3), thread_([this, &set, misbehaves] { run(set, misbehaves); }) {}

    ~Loop() {
        is_running_ = false;
        thread_.join();
    }

    Data counts() const {
        return Table{{"sent", sent_.load()},         {"torn", torn_.load()},
                     {"stale", is_stale_.load()},    {"value", value_.load()},
                     {"refused", refused_.load()},   {"allocations", watch::allocations.load()},
                     {"locks", watch::locks.load()}, {"system_calls", watch::system_calls.load()}};
    }

private:
    void run(OpenedSet& set, bool misbehaves) {
        constexpr auto relaxed = std::memory_order_relaxed;  // or the counts would hide the client's races
        Values p = set.latest();
        watch::this_thread();
        while (is_running_.load(relaxed)) {
            p = set.latest();
            const View x = p["x"];
            torn_.fetch_add(std::count(x.begin(), x.end(), x[0]) != static_cast<long>(x.size()), relaxed);
            value_.store(x[0], relaxed);
            is_stale_.store(p.stale, relaxed);
            sent_.fetch_add(set.push(ones_, 0.5), relaxed);
            sent_.fetch_add(set.observe(ones_, {1.0}, 2.0), relaxed);
            sent_.fetch_add(set.observe(ones_, residual(1.0, p.candidate().values)), relaxed);
            sent_.fetch_add(set.expect_change(set.params()[0]) && !p.trusted(set.params()[0]), relaxed);
            refused_.store(set.last_refusal() == Reason::none ? 0 : set.refused(), relaxed);
            if (misbehaves) set.problem(), std::vector<double>(ones_).swap(ones_), getppid();
            watch::rest(300'000);
        }
        watch::is_watched = false;
    }

    std::vector<double> ones_;
    std::atomic<bool> is_running_{true}, is_stale_{false};
    std::atomic<long> sent_{0}, torn_{0};
    std::atomic<std::uint64_t> refused_{0};
    std::atomic<double> value_{0};
    std::thread thread_;
};

std::optional<Client> client;
std::optional<OpenedSet> set;
std::optional<Loop> loop;
std::optional<Trial> trial;
std::list<OpenedSet> many;

bool is_refused_in_a_child(const std::vector<double>& gradient) {
    if (const pid_t child = fork()) {
        int status = 1;
        return waitpid(child, &status, 0) == child && status == 0;
    }
    const auto throws = [](const auto& call) {
        try {
            call();
        } catch (const Refused& error) {
            return error.reason() == "forked";
        }
        return false;
    };
    const bool is_refused = !set->push(gradient) && set->last_refusal() == Reason::forked &&
                            throws([&] { set->step(gradient); }) && throws([] { client->sets(); });
    set.reset();
    client.reset();
    _exit(!is_refused);
}

Names names(const Data& call) {
    std::vector<std::string> all;
    if (const Data* given = call.find("params")) {
        for (const Data& each : given->list()) all.push_back(each.text());
    }
    return all;
}

Data feed(const std::string& op, const Data& call) {
    const std::vector<double> doubles = call["numbers"].numbers();
    const std::vector<float> floats(doubles.begin(), doubles.end());
    const Numbers numbers = call.find("as_floats") ? Numbers(floats) : Numbers(doubles);
    if (op == "observe" || op == "fit") {
        const auto given = [&](const char* key) {
            return call.find(key) ? call[key].numbers() : std::vector<double>();
        };
        const auto send = [&](const auto& target) -> Data {
            const auto weights = given("weights");
            return op == "fit" ? shown(set->fit(numbers, target, weights)) : set->observe(numbers, target, weights);
        };
        if (call.find("target")) return send(given("target"));
        return call.find("at") ? send(residual(given("residual"), given("at"))) : send(residual(given("residual")));
    }
    std::optional<Basis> at;
    if (const Data* given = call.find("at")) {
        at = Basis{given->list()[0].integer(), given->list()[1].integer(), given->list()[2].integer()};
    }
    if (op == "step") return shown(set->step(numbers, loss_of(call), at));
    if (op == "push") return set->push(numbers, loss_of(call), at);
    for (std::int64_t left = call["count"].integer(); left;) {
        set->push(numbers) ? void(--left) : (set->latest(), watch::rest(100'000));
    }
    if (call.find("then_close")) set.reset(), client.reset();
    return nullptr;
}

Data trust() {
    const Values& p = set->latest();
    Table stds, trusted, candidate_trusted;
    for (const Param& param : set->params()) {
        const View deviations = p.std(param);
        const std::vector<double> copied(deviations.begin(), deviations.end());
        stds.emplace_back(param.name, deviations.empty() ? Data(nullptr) : Data(copied));
        trusted.emplace_back(param.name, p.trusted(param));
        candidate_trusted.emplace_back(param.name, p.candidate().trusted(param.name));
    }
    return Table{{"std", stds}, {"trusted", trusted}, {"candidate_trusted", candidate_trusted}};
}

Data manage(const std::string& op, const Data& call) {
    const Move how = call.find("immediate") ? Move::immediate : Move::ramped;
    const Managing managed = call.find("set") ? client->manage(call["set"].text()) : Managing(*set);
    if (op == "status") return managed.status(call.find("full"));
    if (op == "spec") return managed.spec();
    if (op == "freeze") return managed.freeze(names(call));
    if (op == "resume") return managed.resume(names(call));
    if (op == "assign") return managed.assign(call["values"].table(), how);
    if (op == "promote") return managed.promote(names(call), how);
    if (op == "keep") return managed.keep();
    if (op == "end_trial") return managed.end_trial();
    if (op == "begin_trial") {
        const double seconds = call["for_s"].number();
        trial.emplace(call.find("values") ? managed.trial(call["values"].table(), seconds) : managed.trial(seconds));
        return trial->wait();
    }
    if (op == "leave_trial_running") {  // its handle would try to end it, and wait for a daemon that is gone
        static const Trial* const left = new Trial(std::move(*trial));
        return left != nullptr;
    }
    if (op == "trial_ended") return trial->ended();
    if (op == "trial_result") {
        const auto [before, during] = trial->result();
        return List{before ? Data(*before) : Data(nullptr), during ? Data(*during) : Data(nullptr)};
    }
    if (op == "trust") return trust();
    if (op == "expect_change") {
        return call.find("params") ? set->expect_change(set->param(call["params"].list()[0].text()))
                                   : set->expect_change();
    }
    if (op == "keep_trial") return trial->keep();
    if (op == "drop_trial") return trial.reset(), nullptr;
    if (op == "reset") return managed.reset(names(call), how);
    if (op == "configure") return managed.configure(call["changes"].table());
    if (op == "snapshot") return managed.snapshot(call["name"].text());
    if (op == "restore") return managed.restore(call["name"].text(), names(call), how);
    if (op == "rollback") return managed.rollback(call["ago"].number(), names(call), how);
    return managed.request(op);
}

Data answer(const Data& call) {
    const std::string& op = call["op"].text();
    if (op == "encode") return offline::encode(call);
    if (op == "decode") return offline::decode(call);
    if (op == "replay") return offline::replay(call);
    if (op == "overtaken_copy") return offline::overtaken_copy(call);
    if (op == "sizes") return offline::sizes(call);
    if (op == "wording") return offline::wording(call);
    if (op == "addresses") return offline::addresses(call);
    if (op == "sets") {
        const std::vector<std::string> all = client->sets();
        return List(all.begin(), all.end());
    }
    if (op == "remove") return client->remove(call["name"].text());
    if (op == "latest") return shown(set->latest());
    if (op == "wait") return shown(call.find("timeout") ? set->wait(call["timeout"].number()) : set->wait());
    if (op == "refusals") return List{set->refused(), name(set->last_refusal())};
    if (op == "problem") return set->problem();
    if (op == "is_refused_in_a_child") return is_refused_in_a_child(call["gradient"].numbers());
    if (op == "count_live")
        return std::count_if(many.begin(), many.end(), [](OpenedSet& s) { return !s.latest().stale; });
    if (op == "counts") return loop->counts();
    if (op == "param") {
        const Param& param = set->param(call["name"].text());
        const View view = set->latest()[param];
        const List shape(param.shape.begin(), param.shape.end());
        return List{param.offset, shape, param.unit, std::vector<double>(view.begin(), view.end())};
    }
    if (call.find("numbers")) return feed(op, call);

    if (op == "connect") {
        Options options{call["key"].text(), call["timeout"].number()};
        if (!call["shared_memory"].is_nothing()) options.shared_memory = call["shared_memory"].flag();
        client = connect(call["endpoint"].text(), options);
    } else if (op == "open") {
        const Data* fallback = call.find("fallback");
        set = fallback ? client->open(call["name"].text(), fallback->table()) : client->open(call["name"].text());
    } else if (op == "open_another") {
        many.push_back(client->open(call["name"].text()));
    } else if (op == "create") {
        set = client->create(call["name"].text(), call["spec"].table());
    } else if (op == "drop_client") {
        client.reset();
    } else if (op == "drop_set") {
        set.reset();
    } else if (op == "start_loop") {
        loop.emplace(*set, call.find("misbehaves"));
    } else if (op == "stop_loop") {
        loop.reset();
    } else {
        return manage(op, call);
    }
    return nullptr;
}

Table attempt(const Data& call) {
    try {
        return {{"result", answer(call)}};
    } catch (const Invalid& error) {
        return {{"type", "Invalid"}, {"arguments", List{error.what(), error.reason()}}};
    } catch (const Refused& error) {
        return {{"type", "Refused"}, {"arguments", List{error.what(), error.reason()}}};
    } catch (const Unavailable& error) {
        return {{"type", "Unavailable"}, {"arguments", List{Data(error.what())}}};
    } catch (const Error& error) {
        return {{"type", "AdaptdError"}, {"arguments", List{Data(error.what())}}};
    }
}

}  // namespace

int main() {
    for (std::uint64_t length; std::fread(&length, sizeof length, 1, stdin);) {
        std::string message(length, '\0');
        if (!std::fread(message.data(), length, 1, stdin)) return 1;
        message = detail::pack(attempt(detail::unpack(message)));
        length = message.size();
        std::fwrite(&length, sizeof length, 1, stdout);
        std::fwrite(message.data(), length, 1, stdout);
        std::fflush(stdout);
    }
    loop.reset();
    trial.reset();
    many.clear();
    set.reset();
    client.reset();
}
