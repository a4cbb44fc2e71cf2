/* The built-in rules for programs that send data to a host. */
#include "base/text.h"
#include "rules/builtin.h"

#define CURL_OPTIONS \
	"@sends|d|data|data-ascii|data-binary|data-raw|data-urlencode|json|F|form|form-string= " \
	"@file|T|upload-file= @method|X|request= @url|url= @hides|K|config= G|get I|head " \
	"@moves|x|proxy|resolve|connect-to|unix-socket= @sends|Q|quote= H|header= o|output= " \
	"u|user= A|user-agent= e|referer= b|cookie= c|cookie-jar= m|max-time= w|write-out= " \
	"D|dump-header= E|cert= r|range= C|continue-at= U|proxy-user= z|time-cond= key= cacert= " \
	"retry= retry-delay= connect-timeout= max-redirs= oauth2-bearer= next|:"
#define WGET_OPTIONS \
	"@sends|post-data|body-data= @file|post-file|body-file= @method|method= " \
	"@hides|e|execute|config|use-askpass= @moves|i|input-file= O|output-document= " \
	"o|output-file= P|directory-prefix= U|user-agent= T|timeout= t|tries= header= user= " \
	"password="

const char *without_user(struct arena *arena, const char *address)
{
	const char *scheme_end = strstr(address, "://"),
		   *start = scheme_end ? scheme_end + 3 : address;
	const char *at = memrchr(start, '@', strcspn(start, scheme_end ? "/?#" : "/:"));
	return at ? arena_printf(arena, "%.*s%s", (int)(start - address), address, at + 1)
		  : address;
}

struct word host_of_url(struct arena *arena, struct word url)
{
	const char *start = url.text + strspn(url.text, ALPHANUMERIC "+");
	start = text_starts(start, "://") ? start + 3 : url.text;
	const char *authority = arena_strndup(arena, start, strcspn(start, "/?#")),
		   *at = strrchr(authority, '@');
	/* Clients disagree on a backslash, and curl expands braces. */
	return (struct word){ at ? at + 1 : authority, url.unknown || strpbrk(authority, "\\{}%") };
}

static bool sends_data(struct evaluation *evaluation, const struct call *call,
		       const struct arguments *arguments)
{
	bool sends = false, as_query = flag_among(arguments, "G") && !flag_among(arguments, "next");
	vec_each(flag, &arguments->flags) {
		const char *value = flag->value.text;
		const char *file = text_equal(flag->name, "@sends") ? strpbrk(value, "@<") : NULL;
		if (file)
			check_read(evaluation, &call->setting,
				   (struct word){ file + 1, flag->value.unknown });
		if (text_equal(flag->name, "@file"))
			check_read(evaluation, &call->setting, flag->value);
		if (text_equal(flag->name, "@hides"))
			add_opaque_call(evaluation, call,
					"it takes further options from elsewhere");
		sends |=
			text_equal(flag->name, "@file") ||
			(text_equal(flag->name, "@sends") && (!as_query || file)) ||
			(text_equal(flag->name, "@method") && !is_among(value, "GET HEAD OPTIONS"));
	}
	return sends;
}

/* The broker rules on each call to a service, so nobody is asked twice. */
static bool is_service(const struct evaluation *evaluation, const char *url, struct word authority)
{
	struct host host;
	uint16_t port = text_starts(url, "https://") ? 443 : 80;
	return !authority.unknown && text_starts(url, "http") &&
	       authority_parse(slice_of_text(authority.text), &host, &port) &&
	       service_at(evaluation->policy, &host, port);
}

static void classify_web(struct evaluation *evaluation, const struct call *call, const char *spec)
{
	struct arguments arguments =
		read_options(evaluation->arena, &call->words, spec, OPTIONS_ANYWHERE);
	if (!sends_data(evaluation, call, &arguments))
		return;
	vec_each(flag, &arguments.flags)
		if (text_equal(flag->name, "@url"))
			vec_push(evaluation->arena, &arguments.operands, flag->value);
	if (!arguments.operands.len)
		vec_push(evaluation->arena, &arguments.operands,
			 (struct word){ "(no host)", true });
	vec_each(url, &arguments.operands) {
		struct word host = host_of_url(evaluation->arena, *url);
		host.unknown |= flag_among(&arguments, "@moves @hides") != NULL;
		if (is_service(evaluation, url->text, host))
			leave_to_broker(evaluation);
		else
			add_builtin(evaluation, CAPABILITY_EXTERNAL_WRITE, host,
				    "an upload over HTTP");
	}
}

/* Whether an option could send the connection to another host than the one named. */
static bool is_rerouted(const struct arguments *arguments)
{
	return vec_any(
		flag, &arguments->flags,
		text_equal(flag->name, "@moves") ||
			(text_equal(flag->name, "o") && (strcasestr(flag->value.text, "hostname") ||
							 strcasestr(flag->value.text, "proxy"))));
}

static void classify_copy(struct evaluation *evaluation, const struct call *call, const char *name)
{
	struct arena *arena = evaluation->arena;
	struct arguments arguments = read_options(
		arena, &call->words,
		text_equal(name, "scp")
			? "@moves|F|J|S= o= P= i= l= c="
			: "@moves|e|rsh= f|filter= exclude= include= "
			  "@deletes|del|delete|delete-after|delete-before|"
			  "delete-during|delete-delay|delete-excluded|remove-source-files",
		OPTIONS_ANYWHERE);
	for (size_t i = 1; i < arguments.operands.len; i++) {
		struct word place = arguments.operands.at[i];
		bool is_remote = place.text[strcspn(place.text, ":/")] == ':';
		if (is_remote && !strstr(place.text, "://"))
			place.text = arena_strndup(arena, place.text, strcspn(place.text, ":"));
		place = is_remote ? host_of_url(arena, place)
				  : path_target(evaluation, &call->setting, place);
		place.unknown |= is_remote && is_rerouted(&arguments);
		if (is_remote)
			add_builtin(evaluation, CAPABILITY_EXTERNAL_WRITE, place,
				    "a copy to another host");
		if (flag_among(&arguments, "@deletes"))
			add_builtin(evaluation, CAPABILITY_DESTRUCTIVE, place, "rsync --delete");
	}
}

static void classify_login(struct evaluation *evaluation, const struct call *call, const char *name)
{
	struct arguments arguments = read_options(
		evaluation->arena, &call->words,
		"@moves|F|J= o= p|P|i|l|b|c|m|B|D|E|e|I|L|O|Q|R|S|W|w=", OPTIONS_ANYWHERE);
	if (!arguments.operands.len)
		return;
	struct word host = host_of_url(evaluation->arena, arguments.operands.at[0]);
	host.unknown |= is_rerouted(&arguments);
	add_builtin(evaluation, CAPABILITY_EXTERNAL_WRITE, host, name);
}

bool classify_transfer(struct evaluation *evaluation, const struct call *call)
{
	const char *name;
	if ((name = called(call, "curl wget")))
		classify_web(evaluation, call,
			     text_equal(name, "curl") ? CURL_OPTIONS : WGET_OPTIONS);
	else if ((name = called(call, "scp rsync")))
		classify_copy(evaluation, call, name);
	else if ((name = called(call, "ssh sftp ssh-copy-id ftp lftp telnet")))
		classify_login(evaluation, call, name);
	return name;
}
