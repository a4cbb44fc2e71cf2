#include "scratch.h"

const struct target *const all_targets[] = {
	&host_target,        &dns_target,      &http_target,     &chunk_target,
	&tls_target,         &socks_target,    &inspect_target,  &channel_target,
	&spawn_target,       &contents_target, &terminal_target, &shell_target,
	&decimal_target,     &order_target,    &bundle_target,   &tunnel_target,
	&sync_target,        &url_target,      &body_target,     &stream_target,
	&scrub_target,       &policy_target,   &values_target,   &rules_target,
	&workspace_target,   &record_target,   &batch_target,    &mcp_target,
	&credentials_target, &image_target,    &unpack_target,   &helpers_target,
	&launch_target,      &answers_target,  &compose_target,  &ports_target,
	&attestation_target, &toml_target,     &remote_target,   NULL
};

void broken(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
	scratch_leave();
	abort();
}

bool starts_with(struct slice whole, struct slice start)
{
	return start.len <= whole.len && (!start.len || !memcmp(whole.ptr, start.ptr, start.len));
}

bool same_bytes(struct slice left, struct slice right)
{
	return left.len == right.len && starts_with(left, right);
}

void require_canonical(const struct host *host)
{
	struct host again;
	require(text_only(host->text,
			  host->is_address ? DIGITS "abcdef.:" : LOWER_CASE DIGITS "-_."));
	require(host_parse_text(host->text, &again) && text_equal(again.text, host->text));
	require(again.is_address == host->is_address);
	require(!memcmp(&again.address, &host->address, sizeof again.address));
}

struct cutter cutter_of(struct slice input)
{
	uint64_t hash = 0;
	for (size_t i = 0; i < input.len; i++)
		hash = hash * 1000003 + input.ptr[i];
	/* From single bytes up, but never so many pieces that a long input takes long. */
	return (struct cutter){ input, hash, ((size_t)1 << hash % 7) + input.len / 64 };
}

bool cutter_next(struct cutter *cutter, struct slice *piece)
{
	cutter->state = cutter->state * 6364136223846793005ULL + 1;
	size_t len = 1 + (size_t)(cutter->state >> 33) % cutter->longest;
	return cutter->rest.len &&
	       slice_take(&cutter->rest, len < cutter->rest.len ? len : cutter->rest.len, piece);
}

struct slice some_start_of(struct slice input)
{
	return (struct slice){ input.ptr, (size_t)(cutter_of(input).state % (input.len + 1)) };
}
