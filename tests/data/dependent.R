# Writes dependent.json. Run it in this folder, with fixest, plm, sandwich, nlme and jsonlite.
suppressMessages({library(fixest); library(sandwich); library(nlme)})
data(EmplUK, package = "plm")

# An unbalanced panel, shuffled, with gaps, missing values and singletons. The tests repeat these steps.
i <- seq_len(nrow(EmplUK))
d <- transform(EmplUK, n = log(emp), w = log(wage), k = log(capital), size = 1 + i %% 5, id = paste0("f", firm))
d$w[i %% 37 == 0] <- NA
d <- d[i %% 11 != 0 & !(d$firm %% 20 == 0 & duplicated(d$firm)), ]
d <- d[order((seq_len(nrow(d)) * 389) %% 1009), ]

of_fixest <- function(model) {
  list(coef = coef(model), stderr = se(model), pvalue = pvalue(model), nobs = nobs(model),
       r_squared = r2(model, "r2"), within = r2(model, "wr2"))
}
both <- feols(n ~ w + k | id + year, d, vcov = "iid")
answers <- list(
  one = of_fixest(feols(n ~ w + k | id, d, vcov = "iid")),
  two = of_fixest(both),
  weighted = of_fixest(feols(n ~ w + k | id + year, d, weights = ~size, vcov = ~id)),
  hc1 = of_fixest(feols(n ~ w + k | id + year, d, vcov = "hetero")),
  by_sector = of_fixest(feols(n ~ w + k | id + year, d, vcov = ~sector)),
  two_way = of_fixest(feols(n ~ w + k | id + year, d, vcov = ~id + year)),
  combined = of_fixest(feols(n ~ w + k | sector^year, d, vcov = ~id)),
  pooled_two_way = of_fixest(feols(n ~ w + k, d, vcov = ~id + year)),
  negative = of_fixest(suppressWarnings(feols(n ~ w + factor(year), d, vcov = ~sector + year))),
  lagged = of_fixest(feols(n ~ l(n, 1) + d(w) + f(k, 1) | id, d, panel.id = ~id + year, vcov = ~id))
)

# Driscoll and Kraay's errors, times the factor n / (n - rank).
whole <- plm::pdata.frame(na.omit(d), c("id", "year"))
pooled <- plm::plm(n ~ w + k, whole, model = "pooling")
answers$driscoll_kraay <- sqrt(diag(plm::vcovSCC(pooled, type = "HC0", maxlag = 2)) * nrow(whole) / (nrow(whole) - 3))

lake <- data.frame(level = c(LakeHuron), year = 1875:1972, size = 1 + 1:98 %% 3)
newey_west <- function(model, lag) sqrt(diag(NeweyWest(model, lag, prewhite = FALSE, adjust = TRUE)))
answers$newey_west <- newey_west(lm(level ~ year, lake), 3)
answers$newey_west_weighted <- newey_west(lm(level ~ year, lake, weights = size), 7)

of_gls <- function(...) {
  model <- gls(..., method = "ML")
  list(coef = coef(model), stderr = summary(model)$tTable[, 2], loglik = c(logLik(model)))
}
answers$ar1 <- of_gls(level ~ year, lake, corAR1(0.7, fixed = TRUE))
answers$ar1_gaps <- of_gls(level ~ year, lake[1:98 %% 7 != 3, ], corAR1(-0.4, ~year, fixed = TRUE), varFixed(~I(1 / size)))
ordered <- na.omit(d)[with(na.omit(d), order(id, year)), ]
answers$ar1_panel <- of_gls(n ~ w + k, ordered, corAR1(0.8, ~year | id, fixed = TRUE))

jsonlite::write_json(answers, "dependent.json", digits = NA, auto_unbox = TRUE, na = "null")
