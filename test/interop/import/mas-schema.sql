-- A stand-in for the tables of matrix-authentication-service, with the columns that an import reads or that a row needs.
CREATE TABLE users (user_id UUID PRIMARY KEY, username TEXT, created_at TIMESTAMPTZ, locked_at TIMESTAMPTZ, deactivated_at TIMESTAMPTZ, can_request_admin BOOLEAN);
CREATE TABLE user_passwords (user_password_id UUID, user_id UUID, created_at TIMESTAMPTZ, hashed_password TEXT, version INTEGER);
CREATE TABLE user_emails (user_email_id UUID, user_id UUID, created_at TIMESTAMPTZ, email TEXT);
CREATE TABLE user_registration_tokens (user_registration_token_id UUID, created_at TIMESTAMPTZ, token TEXT, usage_limit INTEGER, times_used INTEGER, expires_at TIMESTAMPTZ, revoked_at TIMESTAMPTZ);
CREATE TABLE upstream_oauth_providers (upstream_oauth_provider_id UUID, created_at TIMESTAMPTZ, scope TEXT, client_id TEXT, token_endpoint_auth_method TEXT);
CREATE TABLE upstream_oauth_links (upstream_oauth_link_id UUID, upstream_oauth_provider_id UUID, user_id UUID, created_at TIMESTAMPTZ, subject TEXT);
CREATE TABLE compat_sessions (compat_session_id UUID, user_id UUID, created_at TIMESTAMPTZ, device_id TEXT, is_synapse_admin BOOLEAN DEFAULT FALSE, finished_at TIMESTAMPTZ);
CREATE TABLE compat_access_tokens (compat_access_token_id UUID, compat_session_id UUID, created_at TIMESTAMPTZ, access_token TEXT, expires_at TIMESTAMPTZ);
CREATE TABLE compat_refresh_tokens (compat_refresh_token_id UUID, compat_session_id UUID, compat_access_token_id UUID, created_at TIMESTAMPTZ, refresh_token TEXT, consumed_at TIMESTAMPTZ);
CREATE TABLE oauth2_clients (oauth2_client_id UUID, created_at TIMESTAMPTZ, grant_type_authorization_code BOOLEAN, grant_type_refresh_token BOOLEAN, token_endpoint_auth_method TEXT);
CREATE TABLE oauth2_sessions (oauth2_session_id UUID, oauth2_client_id UUID, user_id UUID, created_at TIMESTAMPTZ, scope_list TEXT[], finished_at TIMESTAMPTZ);
CREATE TABLE oauth2_access_tokens (oauth2_access_token_id UUID, oauth2_session_id UUID, created_at TIMESTAMPTZ, access_token TEXT, expires_at TIMESTAMPTZ, revoked_at TIMESTAMPTZ);
CREATE TABLE oauth2_refresh_tokens (oauth2_refresh_token_id UUID, oauth2_session_id UUID, created_at TIMESTAMPTZ, refresh_token TEXT, consumed_at TIMESTAMPTZ, revoked_at TIMESTAMPTZ);
CREATE TABLE personal_sessions (personal_session_id UUID, owner_user_id UUID, actor_user_id UUID, created_at TIMESTAMPTZ, human_name TEXT, scope_list TEXT[], revoked_at TIMESTAMPTZ);
CREATE TABLE personal_access_tokens (personal_access_token_id UUID, personal_session_id UUID, created_at TIMESTAMPTZ, access_token_sha256 BYTEA, expires_at TIMESTAMPTZ, revoked_at TIMESTAMPTZ);
