/* The providers' files of credentials. Every value here is made up. */
#include "credentials/token_cache.h"
#include "providers/provider.h"
#include "scratch.h"
#include "wire/broker.h"

#define SECRET "made-up-9Zq7"
#define EXTERNAL \
	"g{\"type\":\"external_account\",\"subject_token_type\":\"j\",\"audience\":" \
	"\"//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/" \
	"p\",\"credential_source\":"

/* The files take the parts of the input in turn. */
static void check_files(struct arena *arena, struct slice input, const struct provider *provider,
			const char *const *files)
{
	struct error err = { 0 };
	struct host host;
	struct credential credential = { 0 };
	scratch_clear();
	for (; *files; files++)
		scratch_put(*files, next_part(&input));
	if (!scratch_enter())
		return;
	char **own = environ;
	environ = (char *[]){ "HOME=/", "CLOUD_ML_REGION=global", NULL };
	int status = provider->find(&(struct search){ arena, .err = &err }, &credential);
	environ = own;
	if (status < 0) {
		require_reason(&err);
		return;
	}
	/* A file cannot choose where its secret goes, or add a line to a request. */
	require(host_parse_text(credential.about.host, &host) && !host.is_address);
	require(text_equal(host.text, "api.anthropic.com") ||
		text_equal(host.text, "aiplatform.googleapis.com") ||
		text_starts(host.text, "bedrock-runtime.") ||
		text_starts(host.text, "bedrock-runtime-fips."));
	const struct https_request *source = &credential.google.source;
	const char *exchange = credential.google.exchange.host;
	require(!exchange || text_ends(exchange, ".googleapis.com"));
	require(!source->host ||
		(host_parse_text(source->host, &host) && check_dialable(&host, &err) == 0 &&
		 !strpbrk(source->target, " \r\n")));
	require(source->host || credential.secrets.len);
	vec_each(secret, &credential.secrets)
		require(provider == &vertex_provider || is_valid_secret(*secret));
	vec_each(line, &credential.more_headers)
		require(!strpbrk(*line, "\r\n"));
	vec_each(line, &credential.google.source_headers)
		require(!strpbrk(*line, "\r\n"));
}

static void check_aws(struct arena *arena, struct slice input)
{
	check_files(arena, input, &bedrock_provider,
		    (const char *[]){ ".aws/credentials", ".aws/config", NULL });
}

static void check_google(struct arena *arena, struct slice input)
{
	check_files(arena, input, &vertex_provider,
		    (const char *[]){ ".config/gcloud/application_default_credentials.json",
				      "token", NULL });
}

static void check_anthropic(struct arena *arena, struct slice input)
{
	check_files(arena, input, &anthropic_provider,
		    (const char *[]){ ".config/anthropic/active_config",
				      ".config/anthropic/configs/p.json",
				      ".config/anthropic/credentials/p.json", "token", NULL });
}

/* What cordon-broker sends after a refresh changes the tokens in the file, and nothing else. */
static void check_saved_tokens(struct arena *arena, struct slice input)
{
	static const char *const keys[] = { "access_token", "refresh_token", "expires_at" };
	const char *path = path_join(arena, scratch_path(), "profile");
	json_auto_t *tokens = json_parse(next_part(&input));
	struct error err = { 0 };
	scratch_clear();
	scratch_put("profile", input);
	json_auto_t *before = json_read_file(AT_FDCWD, path);
	if (tokens_save_to_profile(path, tokens, &err) < 0)
		require_reason(&err);
	json_auto_t *after = json_read_file(AT_FDCWD, path);
	array_each(key, keys) {
		json_object_del(before, *key);
		json_object_del(after, *key);
	}
	require(before ? json_equal(before, after) : !after);
}

static void check_stored_key(struct arena *arena, struct slice input)
{
	struct error err;
	struct search search = { arena, .err = &err };
	char **own = environ;
	scratch_clear();
	scratch_put("keys", input);
	environ = (char *[]){ (char *)arena_printf(arena, "HOME=%s", scratch_path()), NULL };
	const char *assigned = read_stored_key(&search, &(struct stored_key){ "KEY", "keys" });
	read_stored_key(&search, &(struct stored_key){ "KEY", "keys", "a.key" });
	environ = own;
	require(!assigned || (*assigned && !strpbrk(assigned, "\r\n \"'")));
}

static void check_credentials(struct slice input)
{
	check_one_of((struct parser[]){ { 'w', check_aws },
					{ 'g', check_google },
					{ 'a', check_anthropic },
					{ 's', check_saved_tokens },
					{ 'k', check_stored_key },
					{ 0 } },
		     input);
}

const struct target credentials_target = {
	"credentials",
	check_credentials,
	{ BYTES("w[default]\r\naws_access_key_id = ID\naws_secret_access_key=" SECRET
		"\naws_session_token=" SECRET AND "[profile default]\nregion = cn-north-1\n"),
	  BYTES("g{\"type\":\"service_account\",\"client_email\":\"a@a.example\",\"private_key\":"
		"\"" SECRET "\",\"private_key_id\":\"1\",\"project_id\":\"project\"}"),
	  BYTES(EXTERNAL
		"{\"file\":\"/"
		"token\",\"format\":{\"type\":\"json\",\"subject_token_field_name\":\"t\"}}}" AND
		"{\"t\":\"" SECRET "\"}"),
	  BYTES(EXTERNAL "{\"url\":\"https://a.example?b\",\"headers\":{\"A\":\"b " SECRET "\"}}}"),
	  BYTES(EXTERNAL "{\"url\":\"https://169.254.169.254/\"}}"),
	  BYTES("ap\n" AND "{\"authentication\":{\"type\":\"user_oauth\",\"client_id\":\"c\"},"
		"\"workspace_id\":\"w\"}" AND "{\"access_token\":\"" SECRET
		"\",\"refresh_token\":\"" SECRET "\",\"expires_at\":1e28}"),
	  BYTES("s{\"access_token\":\"" SECRET "\",\"expires_at\":9,\"scope\":\"b\"}" AND
		"{\"access_token\":\"old\",\"scope\":\"a\"}"),
	  BYTES("k# a\r\nexport KEY = \"" SECRET "\" # b\nKEY"),
	  BYTES("k{\"a\":{\"key\":\"" SECRET "\"}}"),
	  BYTES("ap" AND "{\"organization_id\":\"o\",\"authentication\":{\"type\":"
		"\"oidc_federation\",\"federation_rule_id\":\"r\",\"identity_token\":{\"path\":"
		"\"/token\"}}}" AND AND SECRET "\n") },
	.weight = 20,
};
