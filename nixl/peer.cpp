#include "peer.h"

#include <thread>

#include "notification.h"

namespace weft_nixl {
namespace {

// So many registrations are opened at once.
constexpr size_t max_opens = 256;

} // namespace

bool Peer::ready(std::span<const std::shared_ptr<Remote>> remotes) {
	const std::lock_guard lock(mutex_);
	for (const auto &remote : remotes) {
		if (!std::exchange(remote->asked, true)) unopened_.push_back(remote);
	}
	if (!dialled_ || !unopened_.empty()) wake();
	return !running_;
}

void Peer::reopen(const std::shared_ptr<Remote> &remote) {
	const std::lock_guard lock(mutex_);
	wake();
	unopened_.push_back(remote);
}

void Peer::later(std::function<void()> job) {
	const std::lock_guard lock(mutex_);
	wake();
	jobs_.push_back(std::move(job));
}

// The caller holds the mutex. The thread keeps the peer alive, and closing the worker ends whatever it waits for.
void Peer::wake() {
	if (running_) return;
	std::thread(&Peer::run, shared_from_this()).detach();
	running_ = true;
}

void Peer::run() {
	std::unique_lock lock(mutex_);
	while (!dialled_ || !unopened_.empty() || !jobs_.empty()) {
		if (!dialled_) {
			lock.unlock();
			dial();
		} else if (!unopened_.empty()) {
			const auto end = unopened_.begin() + std::min(unopened_.size(), max_opens);
			const std::vector batch(unopened_.begin(), end);
			unopened_.erase(unopened_.begin(), end);
			lock.unlock();
			Remote::open(endpoint_, batch);
		} else {
			const auto job = std::move(jobs_.front());
			jobs_.pop_front();
			lock.unlock();
			job();
		}
		lock.lock();
	}
	running_ = false;
	settled_.notify_all();
}

void Peer::dial() {
	const weft_secret secret = {secret_.data(), secret_.size()};
	weft_status status;
	int code = weft_dial(worker_, address_.c_str(), &secret, &starting, &status);
	std::unique_lock lock(mutex_);
	if (code == WEFT_PENDING) {
		dialling_ = status.request;
		if (abandoned_) weft_cancel(dialling_);
		lock.unlock();
		code = weft_wait(status.request, WEFT_FOREVER, &status);
		lock.lock();
	}
	// An agent that has restarted refuses the old secret, so every failure means that this one is out of reach.
	if (code == WEFT_OK) {
		endpoint_ = status.endpoint;
	} else {
		unreachable_.emplace(Error::lost, "agent " + in_quotes(name_) + ": " + weft_error());
	}
	dialling_ = {};
	dialled_ = true;
}

// An agent revokes its memory as it ends, so once the endpoint has ended that counts as the cause.
Error Peer::explain(const Error &error) const {
	if (unreachable_) return *unreachable_;
	const int state = weft_endpoint_check(endpoint_);
	const bool ended = state != WEFT_OK && state != WEFT_E_FORKED;
	return {ended ? Error::lost : error.kind, "agent " + in_quotes(name_) + ": " + error.what()};
}

void Peer::check() {
	if (!ready()) return;
	const int code = weft_endpoint_check(endpoint_);
	if (code != WEFT_OK) fail(code);
}

void Peer::notify(std::vector<std::string> headers) {
	if (ready()) return send(headers);
	later([this, headers = std::move(headers)] {
		try {
			send(headers);
		} catch (const Error &error) {
			report(std::string("a notification was not sent: ") + error.what());
		}
	});
}

void Peer::send(const std::vector<std::string> &headers) {
	const std::lock_guard lock(sending_);
	collect_sent({});
	for (const std::string &header : headers) {
		weft_status status;
		const int code = weft_send_active(endpoint_, notification_id, header.data(), header.size(), {}, &starting, &status);
		if (code < 0) fail(code);
		if (code == WEFT_PENDING) unsent_.push_back(status.request);
	}
}

// Ends the requests of the sends that finish by the deadline. The caller holds sending_.
void Peer::collect_sent(Clock::time_point deadline) {
	std::optional<Error> failure;
	for (; !unsent_.empty(); unsent_.pop_front()) {
		const int code = weft_wait(unsent_.front(), std::chrono::nanoseconds(deadline - Clock::now()).count(), nullptr);
		if (code == WEFT_PENDING) break;
		if (code < 0 && !failure) failure = explain(Error::last(code));
	}
	if (failure) report(std::string("notifications were not sent: ") + failure->what());
}

void Peer::close() {
	{
		const std::lock_guard lock(mutex_);
		if (!dialled_ && !running_) return;
		abandoned_ = jobs_.empty();
		if (abandoned_ && dialling_.id != 0) weft_cancel(dialling_);
	}
	later([this] {
		if (unreachable_) return;
		const std::lock_guard lock(sending_);
		collect_sent(Clock::now() + linger);
		for (const weft_request request : unsent_) weft_cancel(request);
		weft_endpoint_close(endpoint_);
		collect_sent(Clock::time_point::max());
	});
}

bool Peer::settle(Clock::time_point deadline) {
	std::unique_lock lock(mutex_);
	return settled_.wait_until(lock, deadline, [this] { return !running_; });
}

} // namespace weft_nixl
