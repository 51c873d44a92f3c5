#include "transfer.h"

#include "notification.h"

namespace weft_nixl {
namespace {

// This is weft's limit for one list.
constexpr size_t max_spans = 1 << 20;

// A post polls for so long, in which a short transfer ends on this host.
constexpr std::chrono::microseconds post_patience{15};

// A caller that tests again within tight_loop has nothing else to do. Its test polls for a while,
// and far more often than it could itself. Other callers' tests poll once.
constexpr std::chrono::microseconds tight_loop{10}, loop_patience{50};

} // namespace

void Transfer::add(const Region &local, uintptr_t local_address, const std::shared_ptr<Remote> &remote, uintptr_t remote_address, size_t len) {
	if (remote->peer != peer_) throw Error(Error::missing, "a descriptor is another agent's, or from metadata that has been invalidated");
	const weft_span here = local.extent.span(local_address, len), there = remote->extent.span(remote_address, len);
	if (len == 0) return;
	List &list = list_for(local, remote);
	list.local_spans.push_back(here);
	list.remote_spans.push_back(there);
}

Transfer::List &Transfer::list_for(const Region &local, const std::shared_ptr<Remote> &remote) {
	const auto fits = [&](size_t i) {
		return i < lists_.size() && lists_[i].local.id == local.handle.id && lists_[i].remote == remote && lists_[i].local_spans.size() < max_spans;
	};
	if (fits(last_list_)) return lists_[last_list_];
	size_t &newest = newest_list_[{local.handle.id, remote.get()}];
	if (!fits(newest)) {
		const bool direct = remote->direct.id != 0 && !local.on_gpu;
		if (!direct) needed_.push_back(remote);
		lists_.push_back({local.handle, remote, direct ? reinterpret_cast<char *>(local.extent.base) : nullptr, {}, {}});
		newest = lists_.size() - 1;
	}
	last_list_ = newest;
	return lists_[newest];
}

// One list can carry a short notification, which then needs no test to leave.
bool Transfer::carries_notification() const { return lists_.size() == 1 && needed_.size() == 1 && notification_.size() == 1; }

bool Transfer::post(std::optional<std::string_view> notification) {
	const std::lock_guard lock(mutex_);
	if (state_ != State::idle) throw Error(Error::invalid, "the transfer is still under way");
	notification_.clear();
	if (notification) notification_ = encode(sender_, *notification);
	retried_ = false;
	unstarted_.clear();
	for (const List &list : lists_) unstarted_.push_back(&list);
	if (!needed_.empty() && !peer_->ready(needed_)) {
		wait_in_line();
		return false;
	}
	start();
	return advance(Clock::now() + post_patience);
}

void Transfer::wait_in_line() {
	peer_->later([self = shared_from_this()] {
		const std::lock_guard lock(self->mutex_);
		if (self->state_ == State::in_line) self->start();
	});
	state_ = State::in_line;
}

void Transfer::start() {
	for (const List *list : std::exchange(unstarted_, {})) {
		try {
			if (!failure_) start_list(*list);
		} catch (const Error &error) {
			failed(*list, error);
		}
		// Starting a list does not poll, and the peer takes on more of the work only as its answers are read.
		if (lists_.size() > 1) collect();
	}
	state_ = State::running;
}

void Transfer::start_list(const List &list) {
	if (list.direct_base) return copy_directly(list);
	weft_notice notice = {};
	if (carries_notification()) notice = {notification_id, notification_[0].data(), notification_[0].size()};
	const auto begin = direction_ == Direction::write ? weft_put_spans : weft_get_spans;
	const weft_buffer local = weft_spans(list.local, list.local_spans.data(), list.local_spans.size());
	weft_status status;
	const int code = begin(list.remote->handle(), list.remote_spans.data(), list.remote_spans.size(), local, notice.header ? &notice : nullptr,
		&starting, &status);
	if (checked(code) == WEFT_PENDING) pending_.emplace_back(status.request, &list);
}

void Transfer::copy_directly(const List &list) const {
	weft_region_info info;
	if (weft_region_describe(list.local, &info) < 0 || weft_region_describe(list.remote->direct, &info) < 0)
		throw Error(Error::missing, "the transfer's memory is no longer registered");
	for (size_t i = 0; i < list.local_spans.size(); i++) {
		char *to = list.direct_base + list.local_spans[i].offset;
		char *from = static_cast<char *>(info.data) + list.remote_spans[i].offset;
		if (direction_ == Direction::write) std::swap(to, from);
		memmove(to, from, list.local_spans[i].len);
	}
}

// A list that was refused gets one more try, since its range may have been registered again.
void Transfer::failed(const List &list, const Error &cause) {
	if (cause.kind == Error::missing && !list.direct_base && !retried_) {
		unstarted_.push_back(&list);
	} else {
		failure_ = list.direct_base ? cause : peer_->explain(cause);
	}
}

bool Transfer::test() {
	const std::lock_guard lock(mutex_);
	if (state_ != State::running) return state_ == State::idle;
	const auto now = Clock::now();
	return advance(now - left_at_ < tight_loop ? now + loop_patience : now);
}

// Ends the requests that have finished, in order, and reports whether there is nothing left to wait for.
bool Transfer::collect() {
	for (; ended_ < pending_.size() && !failure_; ended_++) {
		const auto [request, list] = pending_[ended_];
		const int code = weft_wait(request, 0, nullptr);
		if (code == WEFT_PENDING) return false;
		if (code < 0) failed(*list, Error::last(code));
	}
	return true;
}

bool Transfer::advance(Clock::time_point deadline) {
	while (!collect()) {
		left_at_ = Clock::now();
		if (left_at_ >= deadline) return false;
	}
	if (failure_) {
		const Error error = *failure_;
		stop();
		throw error;
	}
	pending_.clear();
	ended_ = 0;
	if (!unstarted_.empty()) {
		retried_ = true;
		for (const List *list : unstarted_) peer_->reopen(list->remote);
		wait_in_line();
		return false;
	}
	state_ = State::idle;
	if (!notification_.empty() && !carries_notification()) peer_->notify(std::move(notification_));
	return true;
}

void Transfer::cancel() {
	const std::lock_guard lock(mutex_);
	stop();
}

void Transfer::stop() {
	pending_.erase(pending_.begin(), pending_.begin() + std::exchange(ended_, 0));
	for (const auto &[request, list] : pending_) weft_cancel(request);
	for (const auto &[request, list] : pending_) weft_wait(request, WEFT_FOREVER, nullptr);
	pending_.clear();
	failure_.reset();
	state_ = State::idle;
}

} // namespace weft_nixl
