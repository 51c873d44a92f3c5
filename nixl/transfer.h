// A list of copies between this agent's memory and one peer's, which can be posted many times.
#pragma once

#include "peer.h"

namespace weft_nixl {

enum class Direction { read, write };

// Make one with Agent::transfer, add the copies, and then post it.
class Transfer : public std::enable_shared_from_this<Transfer> {
public:
	Transfer(Direction direction, std::string_view sender, std::shared_ptr<Peer> peer)
		: direction_(direction), sender_(sender), peer_(std::move(peer)) {}

	void add(const Region &local, uintptr_t local_address, const std::shared_ptr<Remote> &remote, uintptr_t remote_address, size_t len);

	// These wait for the peer for microseconds at most. They report whether all the copies have taken effect, and the notification
	// is on its way. When they throw, as when cancel returns, this agent's memory is no longer in use.
	bool post(std::optional<std::string_view> notification = std::nullopt);
	bool test();

	// Stops the transfer if it is under way. Some of a write may still reach the peer.
	void cancel();

private:
	// The copies between one region and one remote are one list for weft.
	struct List {
		weft_region local;
		std::shared_ptr<Remote> remote;
		char *direct_base; // of the local region if both are host memory of this agent's, or else null
		std::vector<weft_span> local_spans, remote_spans;
	};

	enum class State { idle, in_line, running };

	bool carries_notification() const;
	List &list_for(const Region &local, const std::shared_ptr<Remote> &remote);
	void wait_in_line();
	void start();
	void start_list(const List &list);
	void copy_directly(const List &list) const;
	void failed(const List &list, const Error &cause);
	bool collect();
	bool advance(Clock::time_point deadline);
	void stop();

	const Direction direction_;
	const std::string sender_;
	const std::shared_ptr<Peer> peer_;

	std::vector<List> lists_;
	std::map<std::pair<uint64_t, const Remote *>, size_t> newest_list_; // for each local region and remote
	size_t last_list_ = 0;
	std::vector<std::shared_ptr<Remote>> needed_; // those of the lists that go through the peer

	std::mutex mutex_;
	State state_ = State::idle;
	std::vector<const List *> unstarted_;
	std::vector<std::pair<weft_request, const List *>> pending_; // from ended_ on, oldest first
	size_t ended_ = 0;
	Clock::time_point left_at_; // when a post or test last found it unfinished
	bool retried_ = false;
	std::optional<Error> failure_;
	std::vector<std::string> notification_;
};

} // namespace weft_nixl
