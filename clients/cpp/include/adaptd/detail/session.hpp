// What a client and its opened sets share.
#pragma once

#include "adaptd/detail/reconnector.hpp"

namespace adaptd::detail {

struct Session {
    Session(const std::string& endpoint, const Options& options)
        : timeout(nanoseconds(options.timeout)),
          warn(options.warn),
          dialer(std::make_shared<const Dialer>(endpoint, options.key)),
          control(dialer),
          reconnector(dialer, options) {
        if (!timeout) throw Invalid("the timeout must be above 0 seconds");
    }

    Data request(const std::string& op, Table body) { return control.request(op, std::move(body), timeout); }

    /// A request that changes a set.
    Data command(const std::string& op, const Table& body) {
        Data reply = request(op, body);
        const Data* warning = reply.find("warning");
        if (warning && !warning->is_nothing() && warn) {
            warn(op + " of set " + in_quotes(Data(body)["set"].text()) + " took effect, but " + warning->text());
        }
        return reply;
    }

    const std::int64_t timeout;
    const std::function<void(const std::string&)> warn;
    const std::shared_ptr<const Dialer> dialer;
    Control control;
    Reconnector reconnector;
};

}  // namespace adaptd::detail
