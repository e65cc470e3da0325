"""The registry of references that a report's methods section can cite."""

ADELI = (
    "Adeli E, Shi F, An L, Wee CY, Wu G, Wang T, Shen D. Joint feature-sample selection and "
    "robust diagnosis of Parkinson's disease from MRI data. NeuroImage 141:206-219, 2016. "
    "doi:10.1016/j.neuroimage.2016.05.054"
)
ZHU = (
    "Zhu X, Thung KH, Adeli E, Zhang Y, Shen D. Maximum mean discrepancy based multiple kernel "
    "learning for incomplete multimodality neuroimaging data. MICCAI 2017. "
    "doi:10.1007/978-3-319-66179-7_9"
)
CANDES = (
    "Candes EJ, Li X, Ma Y, Wright J. Robust principal component analysis? Journal of the ACM, "
    "2011."
)
DIETTERICH = (
    "Dietterich TG. Approximate statistical tests for comparing supervised classification "
    "learning algorithms. Neural Computation, 1998."
)
FISCHLER = "Fischler MA, Bolles RC. Random sample consensus. Communications of the ACM, 1981."
GOLDBERG = (
    "Goldberg AB, Zhu X, Recht B, Xu JM, Nowak R. Transduction with matrix completion: three "
    "birds with one stone. NIPS 2010."
)
NADEAU = "Nadeau C, Bengio Y. Inference for the generalization error. Machine Learning, 2003."
PENG = (
    "Peng H, Long F, Ding C. Feature selection based on mutual information: criteria of "
    "max-dependency, max-relevance, and min-redundancy. IEEE TPAMI, 2005."
)
PLATT = (
    "Platt JC. Probabilistic outputs for support vector machines and comparisons to regularized "
    "likelihood methods. Advances in Large Margin Classifiers, 1999."
)
RAKOTOMAMONJY = "Rakotomamonjy A, Bach F, Canu S, Grandvalet Y. SimpleMKL. JMLR, 2008."
SCIKIT_LEARN = "Pedregosa F, et al. Scikit-learn: machine learning in Python. JMLR, 2011."
THUNG = (
    "Thung KH, Adeli E, Yap PT, Shen D. Stability-weighted matrix completion of incomplete "
    "multi-modal data for disease diagnosis. MICCAI 2016."
)
YUAN = (
    "Yuan L, Wang Y, Thompson PM, Narayan VA, Ye J. Multi-source feature learning for joint "
    "analysis of incomplete multiple heterogeneous neuroimaging data. NeuroImage, 2012."
)
RIGBY = (
    "Rigby RA, Stasinopoulos DM. Generalized additive models for location, scale and shape. "
    "Applied Statistics 54(3), 2005."
)
JONES = "Jones MC, Pewsey A. Sinh-arcsinh distributions. Biometrika 96(4), 2009."
COLLINS = (
    "Collins GS, Moons KGM, Dhiman P, et al. TRIPOD+AI statement: updated guidance for reporting "
    "clinical prediction models that use regression or machine learning methods. BMJ 385:e078378, "
    "2024."
)
COX = (
    "Cox DR. Two further applications of a model for binary regression. Biometrika 45:562-565, "
    "1958."
)
DE_LANGE = (
    "de Lange AMG, Cole JH. Commentary: correction procedures in brain-age prediction. NeuroImage: "
    "Clinical 26:102229, 2020."
)
EFRON = "Efron B, Tibshirani RJ. An Introduction to the Bootstrap. Chapman & Hall, 1993."
HASTIE = (
    "Hastie T, Tibshirani R, Friedman J. The Elements of Statistical Learning, 2nd edition. "
    "Springer, 2009."
)
JOHNSON = (
    "Johnson WE, Li C, Rabinovic A. Adjusting batch effects in microarray expression data using "
    "empirical Bayes methods. Biostatistics 8:118-127, 2007."
)
LIANG = (
    "Liang KY, Zeger SL. Longitudinal data analysis using generalized linear models. Biometrika "
    "73:13-22, 1986."
)
OJALA = (
    "Ojala M, Garriga GC. Permutation tests for studying classifier performance. JMLR "
    "11:1833-1863, 2010."
)
RAHIMI = "Rahimi A, Recht B. Random features for large-scale kernel machines. NIPS 2007."
SUNDARARAJAN = "Sundararajan M, Taly A, Yan Q. Axiomatic attribution for deep networks. ICML 2017."
LASSO = (
    "Tibshirani R. Regression shrinkage and selection via the lasso. Journal of the Royal "
    "Statistical Society B 58(1):267-288, 1996."
)
TIBSHIRANI = (
    "Tibshirani RJ, Efron B. Pre-validation and inference in microarrays. Statistical Applications "
    "in Genetics and Molecular Biology 1:1, 2002."
)
VICKERS = (
    "Vickers AJ, Elkin EB. Decision curve analysis: a novel method for evaluating prediction "
    "models. Medical Decision Making 26:565-574, 2006."
)
VOVK = (
    "Vovk V. Cross-conformal predictors. Annals of Mathematics and Artificial Intelligence "
    "74:9-28, 2015."
)
WILSON = (
    "Wilson EB. Probable inference, the law of succession, and statistical inference. Journal of "
    "the American Statistical Association 22:209-212, 1927."
)
YEO = (
    "Yeo IK, Johnson RA. A new family of power transformations to improve normality or symmetry. "
    "Biometrika 87:954-959, 2000."
)
BELL = (
    "Bell RM, McCaffrey DF. Bias reduction in standard errors for linear regression with "
    "multi-stage samples. Survey Methodology 28:169-181, 2002."
)
BENJAMINI = (
    "Benjamini Y, Hochberg Y. Controlling the false discovery rate: a practical and powerful "
    "approach to multiple testing. Journal of the Royal Statistical Society B 57:289-300, 1995."
)
MACKINNON = (
    "MacKinnon JG, White H. Some heteroskedasticity-consistent covariance matrix estimators with "
    "improved finite sample properties. Journal of Econometrics 29:305-325, 1985."
)
TIPTON = (
    "Tipton E, Pustejovsky JE. Small-sample adjustments for tests of moderators and model fit "
    "using robust variance estimation in meta-regression. Journal of Educational and Behavioral "
    "Statistics 40:604-634, 2015."
)
WILKINSON = (
    "Wilkinson GN, Rogers CE. Symbolic description of factorial models for analysis of variance. "
    "Applied Statistics 22:392-399, 1973."
)
# By in-text citation. Only the references that the imaging methods cite are listed.
IMAGING_REFERENCES = {
    "Avants et al., 2008": "Avants BB, Epstein CL, Grossman M, Gee JC. Symmetric diffeomorphic "
    "image registration with cross-correlation. Medical Image Analysis 12(1), 2008.",
    "Avants et al., 2011": "Avants BB, Tustison NJ, Wu J, Cook PA, Gee JC. An open source "
    "multivariate framework for n-tissue segmentation with evaluation on public data. "
    "Neuroinformatics 9(4), 2011.",
    "Dahnke et al., 2013": "Dahnke R, Yotter RA, Gaser C. Cortical thickness and central surface "
    "estimation. NeuroImage 65, 2013.",
    "Desikan et al., 2006": "Desikan RS, Segonne F, Fischl B, et al. An automated labeling system "
    "for subdividing the human cerebral cortex on MRI scans into gyral based regions of interest. "
    "NeuroImage 31(3), 2006.",
    "Fischl et al., 2002": "Fischl B, Salat DH, Busa E, et al. Whole brain segmentation: automated "
    "labeling of neuroanatomical structures in the human brain. Neuron 33(3), 2002.",
    "Frazier et al., 2005": "Frazier JA, Chiu S, Breeze JL, et al. Structural brain magnetic "
    "resonance imaging of limbic and thalamic volumes in pediatric bipolar disorder. Am J "
    "Psychiatry 162(7), 2005.",
    "Fonov et al., 2011": "Fonov VS, Evans AC, Botteron K, Almli CR, McKinstry RC, Collins DL. "
    "Unbiased average age-appropriate atlases for pediatric studies. NeuroImage 54(1), 2011.",
    "Pauli et al., 2018": "Pauli WM, Nili AN, Tyszka JM. A high-resolution probabilistic in vivo "
    "atlas of human subcortical brain nuclei. Scientific Data 5, 180063, 2018.",
    "Reuter et al., 2012": "Reuter M, Schmansky NJ, Rosas HD, Fischl B. Within-subject template "
    "estimation for unbiased longitudinal image analysis. NeuroImage 61(4), 2012.",
    "Tzourio-Mazoyer et al., 2002": "Tzourio-Mazoyer N, Landeau B, Papathanassiou D, et al. "
    "Automated anatomical labeling of activations in SPM using a macroscopic anatomical "
    "parcellation of the MNI MRI single-subject brain. NeuroImage 15, 2002.",
    "Gorgolewski et al., 2011": "Gorgolewski K, Burns CD, Madison C, Clark D, Halchenko YO, Waskom "
    "ML, Ghosh SS. Nipype: a flexible, lightweight and extensible neuroimaging data processing "
    "framework in Python. Frontiers in Neuroinformatics 5, 13, 2011.",
    "Lewis and Fox, 2004": "Lewis EB, Fox NC. Correction of differential intensity inhomogeneity "
    "in longitudinal MR images. NeuroImage 23(1), 2004.",
    "Li et al., 2016": "Li X, Morgan PS, Ashburner J, Smith J, Rorden C. The first step for "
    "neuroimaging data analysis: DICOM to NIfTI conversion. Journal of Neuroscience Methods 264, "
    "2016.",
}


class Bibliography:
    """The references of one page, numbered in the order of their first citation."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def cite(self, *references: str) -> str:
        """Register `references`, and return their in-text citation, such as "[1, 4]"."""
        numbers = {self.numbers.setdefault(item, len(self.numbers) + 1) for item in references}
        return str(sorted(numbers))
