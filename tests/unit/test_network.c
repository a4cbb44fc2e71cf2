/* The pure decisions about the network. No address here is ever dialled. */
#include "unit.h"

#include "policy/network.h"

static struct host host_of(const char *text)
{
	struct host host;
	assert_true(host_parse_text(text, &host));
	return host;
}

/* Returns the entry, which stays in place until the next is added. */
static struct net_entry *add(struct arena *arena, net_entry_list *list, const char *text,
			     enum entry_reading reading)
{
	struct net_entry entry = { 0 };
	struct error err;
	assert_int_equal(net_entry_parse(arena, text, reading, &entry, &err), 0);
	vec_push(arena, list, entry);
	return &list->at[list->len - 1];
}

static struct net_decision decide(struct arena *arena, const struct network_policy *network,
				  const char *target, int64_t now)
{
	struct host host;
	uint16_t port = 0;
	assert_true(authority_parse(slice_of_text(target), &host, &port));
	return decide_net(arena, network, &host, port, now);
}

static void a_host_has_one_spelling(void **state)
{
	static const char *const same[][2] = {
		{ "A.Example.", "a.example" },         { "_x.1.example", "_x.1.example" },
		{ "192.0.2.1.", "192.0.2.1" },         { "[::FFFF:c000:201]", "192.0.2.1" },
		{ "[2001:DB8:0::01]", "2001:db8::1" },
	};
	static const char *const refused[] = {
		"",           ".",           "a..example",       "a.example..",
		".example",   "-a.example",  "a%2eexample",      "a b",
		"a\n",        "[a.example]", "[192.0.2.1]",      "[::1%lo]",
		"0x7f.1",     "127.1",       "2130706433",       "0177.0.0.1",
		"0x7f000001", "192.0.2.256", "\xc3\xa9.example",
	};
	static const char *const refused_authorities[] = { "a:",   "a:0",      "a:65536",
							   "a:+1", "a:000080", "a:1:2",
							   "::1",  "[::1",     "[::1]80" };
	struct host host;
	array_each(pair, same)
		assert_string_equal(host_of((*pair)[0]).text, (*pair)[1]);
	array_each(text, refused)
		assert_false(host_parse_text(*text, &host));
	array_each(text, refused_authorities)
		assert_false(authority_parse(slice_of_text(*text), &host, &(uint16_t){ 0 }));
	assert_false(host_parse((struct slice){ (const uint8_t *)"a.example\0.b", 12 }, &host));
}

static void addresses_are_classified(void **state)
{
	static const char *const classes[] = {
		[ADDRESS_PUBLIC] =
			"192.0.2.1 9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 "
			"100.63.255.255 100.128.0.0 2001:db8::1 64:ff9b::c000:201 2002:c000:201::",
		[ADDRESS_LOOPBACK] = "127.0.0.1 127.255.255.255 ::1 ::ffff:127.0.0.1 ::127.0.0.1 "
				     "64:ff9b::7f00:1 2002:7f00:1::",
		[ADDRESS_PRIVATE] =
			"10.0.0.0 172.16.0.0 172.31.255.255 192.168.1.1 169.254.1.1 100.64.0.0 "
			"198.18.0.1 240.0.0.1 fe80::1 fc00::1 fec0::1 2001::1 ::ffff:10.0.0.1 "
			"64:ff9b::a00:1 64:ff9b:1::1 2002:c0a8:101:: ::ffff:0:a00:1",
		[ADDRESS_UNROUTABLE] =
			"0.0.0.0 0.1.2.3 :: ::ffff:0.0.0.0 224.0.0.1 255.255.255.255 ff02::1",
		[ADDRESS_METADATA] = "169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 "
				     "fd00:ec2::254 ::ffff:169.254.169.254 ::169.254.169.254 "
				     "64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1",
	};
	auto_arena struct arena arena = { 0 };
	for (size_t kind = 0; kind < ARRAY_LEN(classes); kind++) {
		for (char *rest = arena_strdup(&arena, classes[kind]); rest;) {
			struct host host = host_of(strsep(&rest, " "));
			assert_int_equal(classify_address(&host.address), kind);
		}
	}
}

static void wrapping_an_address_changes_neither_class_nor_denial(void **state)
{
	uint64_t seed = 7;
	for (int round = 0; round < 2000; round++) {
		auto_arena struct arena arena = { 0 };
		struct network_policy network = { 0 };
		unsigned high = 0x100 + seeded_random(&seed) % 0xff00,
			 low = seeded_random(&seed) & 0xffff;
		struct host plain = host_of(arena_printf(&arena, "::ffff:%x:%x", high, low));
		const char *wrapped[] = { arena_printf(&arena, "64:ff9b::%x:%x", high, low),
					  arena_printf(&arena, "2002:%x:%x::1", high, low),
					  arena_printf(&arena, "::%x:%x", high, low) };
		add(&arena, &network.allow, "[::/0]:443", READ_AS_TARGET);
		add(&arena, &network.deny,
		    arena_printf(&arena, "%s/%u", plain.text, seeded_random(&seed) % 33),
		    READ_AS_DENIAL);
		array_each(text, wrapped) {
			struct host host = host_of(*text);
			assert_int_equal(classify_address(&host.address),
					 classify_address(&plain.address));
			assert_null(decide_net(&arena, &network, &host, 443, 0).entry);
		}
	}
}

static void grants_match_on_label_boundaries_and_deny_wins(void **state)
{
	static const char *const allow[] = { "a.example", "*.docs.example:80-81", "localhost:5432",
					     "192.0.2.0/25:22", "[2001:db8::/64]:22" };
	static const char *const deny[] = { "x.docs.example", "y.docs.example:81", "192.0.2.9" };
	static const char *const granted[] = {
		"a.example:443",         "a.example",         "b.docs.example:80",
		"b.c.docs.example:81",   "y.docs.example:80", "y.docs.example",
		"127.0.0.1:5432",        "[::1]:5432",        "192.0.2.127:22",
		"[::ffff:192.0.2.1]:22", "[2001:db8::5]:22",
	};
	static const char *const unlisted[] = {
		"a.example:80",      "b.a.example:443",
		"aa.example:443",    "a.example.b.example:443",
		"docs.example:80",   "mydocs.example:80",
		"b.docs.example:82", "127.0.0.2:5432",
		"192.0.2.128:22",    "[2001:db8:0:1::]:22",
	};
	static const char *const denied[] = { "x.docs.example:80", "x.docs.example",
					      "y.docs.example:81", "192.0.2.9:22" };
	auto_arena struct arena arena = { 0 };
	struct network_policy network = { 0 };
	array_each(target, granted)
		assert_null(decide(&arena, &network, *target, 0).entry);
	array_each(text, allow)
		add(&arena, &network.allow, *text, READ_AS_GRANT);
	array_each(text, deny)
		add(&arena, &network.deny, *text, READ_AS_DENIAL);
	array_each(target, granted)
		assert_non_null(decide(&arena, &network, *target, 0).entry);
	array_each(target, unlisted)
		assert_true(decide(&arena, &network, *target, 0).grantable);
	array_each(target, denied) {
		struct net_decision decision = decide(&arena, &network, *target, 0);
		assert_false(decision.entry || decision.grantable);
		assert_contains(decision.why, "network.deny");
	}
}

static void a_grant_runs_out_and_the_longest_counts(void **state)
{
	auto_arena struct arena arena = { 0 };
	struct network_policy network = { 0 };
	add(&arena, &network.allow, "a.docs.example", READ_AS_GRANT)->grant.until = 1000;
	assert_non_null(decide(&arena, &network, "a.docs.example:443", 999).entry);
	assert_null(decide(&arena, &network, "a.docs.example:443", 1000).entry);
	assert_contains(decide(&arena, &network, "a.docs.example:443", 1000).why, "ran out");
	const struct net_entry *lasting =
		add(&arena, &network.allow, "*.docs.example", READ_AS_GRANT);
	assert_ptr_equal(decide(&arena, &network, "a.docs.example:443", 0).entry, lasting);
	assert_ptr_equal(decide(&arena, &network, "a.docs.example:443", 1000).entry, lasting);
}

static void no_entry_grants_a_model_or_metadata_host(void **state)
{
	static const char *const targets[] = {
		"api.anthropic.com:443",
		"API.OpenAI.com.:443",
		"x.openai.azure.com:443",
		"bedrock-runtime.us-east-1.amazonaws.com:443",
		"us-central1-aiplatform.googleapis.com:443",
		"metadata.google.internal:80",
		"169.254.169.254:80",
		"[64:ff9b::a9fe:a9fe]:80",
		"0.0.0.0:80",
	};
	array_each(target, targets) {
		auto_arena struct arena arena = { 0 };
		struct network_policy network = { 0 };
		struct error err;
		assert_int_equal(net_entry_parse(&arena, *target, READ_AS_GRANT,
						 &(struct net_entry){ 0 }, &err),
				 -1);
		add(&arena, &network.allow, *target, READ_AS_TARGET);
		struct net_decision decision = decide(&arena, &network, *target, 0);
		assert_false(decision.entry || decision.grantable);
	}
}

static void a_general_domain_is_granted_without_its_model_hosts(void **state)
{
	auto_arena struct arena arena = { 0 };
	struct network_policy network = { 0 };
	add(&arena, &network.allow, "*.microsoft.com", READ_AS_GRANT);
	add(&arena, &network.allow, ".cloudflare.com", READ_AS_GRANT);
	assert_non_null(decide(&arena, &network, "packages.microsoft.com:443", 0).entry);
	assert_non_null(decide(&arena, &network, "cdnjs.cloudflare.com:443", 0).entry);
	assert_null(decide(&arena, &network, "eastus.api.cognitive.microsoft.com:443", 0).entry);
	assert_null(decide(&arena, &network, "gateway.ai.cloudflare.com:443", 0).entry);
}

static void an_answer_that_is_not_public_needs_its_own_grant(void **state)
{
	static const struct {
		const char *address;
		uint16_t port;
		bool is_fixed;
		const char *refusal;
	} cases[] = {
		{ "192.0.2.1", 443 },
		{ "10.0.0.1", 443 },
		{ "10.0.0.2", 443, true },
		{ "10.0.0.1", 80, false, "--allow 10.0.0.1:80" },
		{ "::ffff:10.0.0.2", 443, false, "private address 10.0.0.2" },
		{ "64:ff9b::a00:2", 443, false, "private" },
		{ "10.0.0.3", 443, false, "private" }, /* its grant ran out */
		{ "::1", 443, false, "--allow [::1]:443" },
		{ "192.0.2.9", 443, true, "network.deny" },
		{ "169.254.169.254", 443, true, "metadata" },
		{ "0.0.0.0", 443, true, "one machine" },
	};
	auto_arena struct arena arena = { 0 };
	struct network_policy network = { 0 };
	add(&arena, &network.allow, "10.0.0.1", READ_AS_GRANT);
	add(&arena, &network.allow, "10.0.0.3", READ_AS_GRANT)->grant.until = 1;
	add(&arena, &network.deny, "192.0.2.9", READ_AS_DENIAL);
	array_each(item, cases) {
		struct ip ip = host_of(item->address).address;
		const char *refusal =
			refuse_answer(&arena, &network, &ip, item->port, item->is_fixed, 2);
		assert_int_equal(refusal != NULL, item->refusal != NULL);
		if (refusal && item->refusal)
			assert_contains(refusal, item->refusal);
	}
}

static void entries_are_understood(void **state)
{
	static const char *const cases[][2] = {
		{ " A.Example. ", "a.example:443" },
		{ "HTTP://a.example/", "a.example:80" },
		{ "ssh://a.example", "a.example:22" },
		{ "https://[2001:DB8::1]:8443", "[2001:db8::1]:8443" },
		{ "2001:db8::1", "[2001:db8::1]:443" },
		{ "B\xc3\x9c"
		  "cher.example",
		  "xn--bcher-kva.example:443" },
		{ "*.Docs.example:80-90", "*.docs.example:80-90" },
		{ ".Docs.example", ".docs.example:443" },
		{ "*.example.co.uk", "*.example.co.uk:443" },
		{ "192.0.2.77/24:1-1024", "192.0.2.0/24:1-1024" },
		{ "192.0.2.1/32", "192.0.2.1:443" },
		{ "2001:db8::/64:22", "[2001:db8::/64]:22" },
	};
	auto_arena struct arena arena = { 0 };
	net_entry_list list = { 0 };
	array_each(pair, cases)
		assert_string_equal(add(&arena, &list, (*pair)[0], READ_AS_GRANT)->text,
				    (*pair)[1]);
	assert_string_equal(add(&arena, &list, "*.com", READ_AS_DENIAL)->text, "*.com");
	assert_string_equal(add(&arena, &list, "http://a.example/b?c", READ_AS_TARGET)->text,
			    "a.example:80");
}

static void refused_entries_say_why(void **state)
{
	static const char *const cases[][2] = {
		{ "*", "every host" },
		{ "*:443", "every host" },
		{ "*.org", "public suffix" },
		{ "*.CO.uk.", "public suffix" },
		{ "*.github.io", "public suffix" },
		{ "a*.example", "whole first label" },
		{ ".org", "public suffix" },
		{ ".openrouter.ai", "`model`" },
		{ ".metadata.goog", "metadata" },
		{ ".192.0.2.1", "neither a host name" },
		{ "claude.googleapis.com", "`model`" },
		{ "aws-external-anthropic.eu-west-1.api.aws", "`model`" },
		{ "bedrock-runtime.cn-north-1.amazonaws.com.cn", "`model`" },
		{ "bedrock-runtime-fips.eusc-de-east-1.amazonaws.eu", "`model`" },
		{ "vpce-01-ab.bedrock-runtime.us-east-1.vpce.amazonaws.com", "`model`" },
		{ "us-east5-aiplatform-mine.p.googleapis.com", "`model`" },
		{ "mine.cognitiveservices.azure.com", "`model`" },
		{ "*.anthropic.com", "`model`" },
		{ "*.us-east-1.amazonaws.com", "`model`" },
		{ "https://a.example/simple", "'a.example:443'" },
		{ "https://user:made-up@a.example", "no user or password" },
		{ "https://user:made-up/x@a.example", "no user or password" },
		{ "ftp://a.example", "state the port" },
		{ "a.example,b.example", "more than one" },
		{ "a.example:0", "1 to 65535" },
		{ "a.example:90-80", "1 to 65535" },
		{ "192.0.2.0/24", "state its ports" },
		{ "192.0.2.0/33:80", "not a range" },
		{ "169.254.0.0/16:80", "metadata" },
		{ "0x7f.1", "neither a host name" },
		{ "", "neither a host name" },
	};
	auto_arena struct arena arena = { 0 };
	array_each(pair, cases) {
		struct error err;
		assert_int_equal(net_entry_parse(&arena, (*pair)[0], READ_AS_GRANT,
						 &(struct net_entry){ 0 }, &err),
				 -1);
		assert_contains(err.text, (*pair)[1]);
		assert_null(strstr(err.text, "made-up"));
	}
}

static void an_entrys_spelling_means_the_same_entry(void **state)
{
	static const char *const pieces[] = {
		"a",   "B.example", ".",   "*.",  "192.0.2.1", "2001:db8::", "::ffff:", "[", "]",
		"/24", "/120",      ":80", "-90", "https://",  "/",          "@",       " "
	};
	uint64_t seed = 11;
	for (int round = 0; round < 50000; round++) {
		auto_arena struct arena arena = { 0 };
		auto_buf struct buf text = { 0 };
		struct net_entry entry = { 0 };
		struct error err;
		enum entry_reading reading = round % 2 ? READ_AS_GRANT : READ_AS_DENIAL;
		add_random_pieces(&seed, &text, pieces, ARRAY_LEN(pieces), 5);
		if (net_entry_parse(&arena, buf_text(&text), reading, &entry, &err) < 0)
			continue;
		const struct net_entry *again =
			add(&arena, &(net_entry_list){ 0 }, entry.text, reading);
		assert_string_equal(again->text, entry.text);
		assert_int_equal(again->kind, entry.kind);
		assert_memory_equal(&again->range, &entry.range, sizeof entry.range);
		assert_true(again->first_port == entry.first_port &&
			    again->last_port == entry.last_port);
		assert_int_equal(net_entry_covers(again, &entry.host, entry.last_port),
				 entry.kind != ENTRY_WILDCARD || entry.covers_suffix);
	}
}

static void an_entry_contains_another_if_it_covers_all_its_hosts(void **state)
{
	static const char *const entries[] = { "a.example",     ".a.example",   "*.a.example",
					       "b.a.example",   ".b.a.example", "*.b.a.example",
					       "192.0.2.1",     "192.0.2.0/24", "192.0.2.0/30",
					       "a.example:1-80" };
	static const char *const hosts[] = { "a.example",     "b.a.example", "c.a.example",
					     "c.b.a.example", "192.0.2.1",   "192.0.2.2",
					     "192.0.2.99" };
	auto_arena struct arena arena = { 0 };
	net_entry_list list = { 0 };
	array_each(text, entries)
		add(&arena, &list, *text, READ_AS_DENIAL);
	vec_each(outer, &list) {
		vec_each(inner, &list) {
			bool covers_all = true;
			array_each(text, hosts) {
				struct host host = host_of(*text);
				covers_all &= !net_entry_covers(inner, &host, inner->last_port) ||
					      net_entry_covers(outer, &host, inner->last_port);
			}
			assert_int_equal(net_entry_contains(outer, inner), covers_all);
		}
	}
}

UNIT_GROUP(network)
{
	const struct CMUnitTest network[] = {
		cmocka_unit_test(a_host_has_one_spelling),
		cmocka_unit_test(addresses_are_classified),
		cmocka_unit_test(wrapping_an_address_changes_neither_class_nor_denial),
		cmocka_unit_test(grants_match_on_label_boundaries_and_deny_wins),
		cmocka_unit_test(a_grant_runs_out_and_the_longest_counts),
		cmocka_unit_test(no_entry_grants_a_model_or_metadata_host),
		cmocka_unit_test(a_general_domain_is_granted_without_its_model_hosts),
		cmocka_unit_test(an_answer_that_is_not_public_needs_its_own_grant),
		cmocka_unit_test(entries_are_understood),
		cmocka_unit_test(refused_entries_say_why),
		cmocka_unit_test(an_entry_contains_another_if_it_covers_all_its_hosts),
		cmocka_unit_test(an_entrys_spelling_means_the_same_entry),
	};
	return cmocka_run_group_tests(network, NULL, NULL);
}
