// The connection to another agent.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <vector>

#include "remote.h"

namespace weft_nixl {

using Clock = std::chrono::steady_clock;

// How long notifications that have not left are given, when a connection or an agent closes.
constexpr std::chrono::seconds linger{5};

// Dialling and opening wait for the other side, and NIXL's callers must not. So a peer has
// a thread for as long as it has such work, and what is started meanwhile waits in line there.
class Peer : public std::enable_shared_from_this<Peer> {
public:
	Peer(weft_worker worker, std::string name, std::string address, std::string secret)
		: worker_(worker), name_(std::move(name)), address_(std::move(address)), secret_(std::move(secret)) {}

	// Starts to connect and to open the remotes, unless that has been done. It reports whether nothing
	// is left to wait for. Then, or in a job that is passed to later afterwards, they may be used.
	bool ready(std::span<const std::shared_ptr<Remote>> remotes = {});

	// Has a remote opened again before the jobs that follow, in case its range has a new registration.
	void reopen(const std::shared_ptr<Remote> &remote);

	// Runs a job on the peer's thread, after all that is in line.
	void later(std::function<void()> job);

	// Sends the headers of a notification, in order with others, and does not wait.
	void notify(std::vector<std::string> headers);

	// Throws if the peer is known to have gone.
	void check();

	// Returns the failure of an operation on this peer as its caller should see it now.
	Error explain(const Error &error) const;
	[[noreturn]] void fail(int code) const { throw explain(Error::last(code)); }

	// Ends the connection after all that is in line, and does not wait.
	void close();

	// Waits until the thread has no work, and reports whether that was before the deadline.
	bool settle(Clock::time_point deadline);

private:
	void wake();
	void run();
	void dial();
	void send(const std::vector<std::string> &headers);
	void collect_sent(Clock::time_point deadline);

	const weft_worker worker_;
	const std::string name_, address_, secret_;

	// The thread sets one of these before it does anything else.
	weft_endpoint endpoint_{};
	std::optional<Error> unreachable_;

	std::mutex mutex_;
	std::condition_variable settled_;
	bool running_ = false, dialled_ = false, abandoned_ = false;
	weft_request dialling_{};
	std::deque<std::weak_ptr<Remote>> unopened_;
	std::deque<std::function<void()>> jobs_;

	std::mutex sending_;
	std::deque<weft_request> unsent_; // guarded by sending_
};

} // namespace weft_nixl
